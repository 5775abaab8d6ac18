"""From a table of cells to a tuned model that takes new tables."""
