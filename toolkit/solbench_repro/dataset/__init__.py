"""SOL-ExecBench's dataset and leaderboard: fetching problems, and packing solutions."""

from solbench_repro.dataset.fetching import Fetched, fetch_dataset
from solbench_repro.dataset.packing import PackOptions, pack_solution

__all__ = ["Fetched", "PackOptions", "fetch_dataset", "pack_solution"]
