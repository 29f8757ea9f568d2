"""How gradient boosting chooses what the user leaves at "auto". docs/accuracy.md has the evidence."""
