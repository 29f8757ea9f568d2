"""Shows results in a terminal, a plot or a page. Whatever came from the user stays text."""
