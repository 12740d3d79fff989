"""Steps 6 and 7 of a round: the solver's failures become error causes, and the memory is committed."""
