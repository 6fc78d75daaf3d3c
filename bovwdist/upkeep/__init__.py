"""Looking after a store: checking it, and removing what no run needs."""
