"""Delimited text, in any dialect."""
