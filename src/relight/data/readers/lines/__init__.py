"""Text formats with a row on each line, whose library parses a run of lines at a time."""
