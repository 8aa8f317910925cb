"""Keeps any work alive on a cluster. It knows nothing of jobs, models or data."""
