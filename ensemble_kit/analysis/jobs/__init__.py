"""What the `ensemble-kit` command does, from files to files: a module for each of its jobs."""
