"""The programs that bovwdist is timed against. They use none of its code."""
