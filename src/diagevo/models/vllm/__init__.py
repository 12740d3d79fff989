"""Samples from a vLLM server, and hands it new weights."""
