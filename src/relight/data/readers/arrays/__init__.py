"""Files that hold a matrix."""
