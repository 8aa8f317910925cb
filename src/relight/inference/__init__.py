"""Predicting in chunks, each of which is committed once."""
