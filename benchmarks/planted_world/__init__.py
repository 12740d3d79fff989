"""A world in which the truth is known. docs/results.md describes it."""
