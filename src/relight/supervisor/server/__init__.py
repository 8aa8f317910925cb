"""The Prefect server that a run uses, and running a flow on it."""
