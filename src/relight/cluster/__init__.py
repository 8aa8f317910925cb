"""Start, attach to, probe, watch and tear down Dask clusters."""
