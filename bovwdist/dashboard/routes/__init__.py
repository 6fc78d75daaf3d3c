"""The dashboard's addresses. Each module adds those of one subject, through its `add_routes`."""
