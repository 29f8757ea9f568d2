"""Bagging's draws, and what the rows that they leave out can show."""
