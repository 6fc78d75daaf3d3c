"""From paths, or from a table, to each image's label and its subset of the split."""
