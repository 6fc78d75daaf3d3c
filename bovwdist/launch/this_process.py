"""What a task may know of where it runs, without importing Dask."""

worker_name: str | None = None  # as the scheduler knows it; `None` in a driver
