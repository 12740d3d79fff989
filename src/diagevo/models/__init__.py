"""Loads models and samples from them: on transformers, on vLLM or at an endpoint."""
