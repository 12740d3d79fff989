"""Trains the challenger or the solver with TRL's `GRPOTrainer`."""
