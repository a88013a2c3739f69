"""Rerunning a bundle, and comparing bundles."""

from solbench_repro.review.comparing import Comparison, compare
from solbench_repro.review.options import RerunOptions
from solbench_repro.review.reproducing import reproduce

__all__ = ["Comparison", "RerunOptions", "compare", "reproduce"]
