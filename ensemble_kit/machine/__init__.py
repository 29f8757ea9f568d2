"""What the rest needs from the machine: compilation with a safe cache, and a few single instructions."""
