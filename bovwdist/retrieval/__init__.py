"""Distances, nearest neighbours, search and geometric checks."""
