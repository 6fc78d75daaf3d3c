"""All of Dask's plumbing: clusters, tasks that are computed once, and progress."""
