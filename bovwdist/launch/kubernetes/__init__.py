"""Kubernetes: a run as a Job (`job`), and a cluster of the Dask operator's resources (`cluster`)."""
