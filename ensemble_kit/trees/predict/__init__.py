"""Fast prediction from many trees."""
