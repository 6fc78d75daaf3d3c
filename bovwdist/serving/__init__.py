"""Answers from a finished run: predictions, searches and exports."""
