"""Triton's kernels, lowered over Value. docs/architecture.md has the design."""
