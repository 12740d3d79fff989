"""The steps of a round. Each module has a `run(context)` that reads and writes files of the run only. Private."""
