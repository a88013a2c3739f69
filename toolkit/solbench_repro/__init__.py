"""Evaluate GPU kernels in a pinned container, sign the result, verify it anywhere."""

__version__ = "0.3.0"
