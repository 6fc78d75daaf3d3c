"""Splits, and the scores of classification and retrieval."""
