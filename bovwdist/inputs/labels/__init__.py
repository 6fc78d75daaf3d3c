"""From paths, or from a table, to each image's label and its side of the split."""
