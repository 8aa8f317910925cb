"""Finding files, and reading each format into columns."""
