"""Manages the processes of a run: its ranks, their children, and the watchdog that ends a stalled job."""
