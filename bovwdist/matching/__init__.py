"""Matching finds the images that come from one photograph: regions propose a pair, and its pixels decide."""
