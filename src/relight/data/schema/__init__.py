"""The roles of columns, and their encoding as a matrix."""
