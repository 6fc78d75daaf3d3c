"""Vocabularies of visual words. Training only ever asks the data for sums, wherever the data are."""
