"""A job: its tables, its file, and the work that it comes to."""
