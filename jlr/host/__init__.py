"""All that stands between a call and the pure solver. Its folders are layers too."""
