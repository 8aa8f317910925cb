"""Tables whose log, and not their folder, says which Parquet files hold their rows."""
