"""Counts what real GPU drivers make of the kernels, with no GPU. See docs/audit.md."""
