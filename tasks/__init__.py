"""Prefect tasks: thin wrappers around the stages of an attempt."""
