"""Gives a function or a fused loop to the engine of products, attention or scans, to run in its kernel."""
