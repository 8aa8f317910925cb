"""Supervising the user's own functions and scripts."""
