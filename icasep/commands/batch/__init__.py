"""`icasep batch`: separate many recordings, on local processes or a Dask cluster."""
