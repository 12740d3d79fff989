"""A world in which the truth is known. docs/planted-world.md describes it."""
