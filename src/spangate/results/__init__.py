"""Many cards: the results table, the metrics on it, comparisons and SQL."""
