"""Reads tables that diagevo did not write."""
