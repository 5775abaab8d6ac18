"""A model in its user's terms: its objective, its results and its scores."""
