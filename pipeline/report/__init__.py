"""Statistics about a dataset, and the pages that show them."""
