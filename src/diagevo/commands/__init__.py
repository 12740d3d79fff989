"""The commands that work without training."""
