"""Estimates the time of whole models on a real GPU, from its driver's machine code. See docs/audit.md."""
