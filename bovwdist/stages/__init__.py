"""The batch steps. Each turns artifacts into tasks, and their outputs into another artifact."""
