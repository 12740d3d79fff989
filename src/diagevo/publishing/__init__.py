"""Releases a run's rounds, on the Hub or as folders. No stage depends on it. Private."""
