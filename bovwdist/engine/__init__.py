"""Tasks, the executor that runs those which the store lacks, and the account of its progress."""
