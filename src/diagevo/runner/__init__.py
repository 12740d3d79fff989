"""Runs a recipe. Start with `loop.py`."""
