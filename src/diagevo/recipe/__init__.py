"""The recipe: its schema, how it is read, and the messages about its faults."""
