"""What the best model found, judged on rows that it did not learn from."""
