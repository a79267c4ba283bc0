"""Reading a capture on the workers of a Dask cluster."""
