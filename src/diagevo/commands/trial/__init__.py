"""`diagevo try`: a small sample of a round, by the stages' own code and without training."""
