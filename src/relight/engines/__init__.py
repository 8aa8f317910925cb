"""Fit, evaluate and apply models on a Dask cluster."""
