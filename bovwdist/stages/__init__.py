"""The steps of a run. Each file holds one step's tasks, and the function that plans them on the driver."""
