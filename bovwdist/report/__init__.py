"""A run's results as tables, figures and pages. The terminal, the report and the dashboard share them."""
