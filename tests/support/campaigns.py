"""Trees of problems whose solutions note each time that they are loaded."""

import json
from collections import Counter
from pathlib import Path

from solbench_repro.bundle import Trust, read_bundles
from support.problems import write_problem

CONFIG = {"warmup_runs": 0, "iterations": 10, "benchmark_reference": False}
KERNEL = """\
import pathlib, time
with open({log!r}, "a") as log:
    print({name!r}, file=log)
{prelude}
def run(x, weight):
    return x @ weight
"""


def write_tree(*names, prelude=""):
    for size, name in enumerate(names, 1):
        folder = write_problem(Path("tree", name), sizes=(size,), config=CONFIG, name=name[-2:])
        code = KERNEL.format(log=str(Path("loads").absolute()), name=name, prelude=prelude)
        (folder / "kernel.py").write_text(code)


def loads():
    return Counter(Path("loads").read_text().split()) if Path("loads").exists() else Counter()


def summary(folder="out"):
    return {one["problem"]: one for one in json.loads(Path(folder, "summary.json").read_text())}


def bundles(folder="out"):
    return list(read_bundles([Path(folder)], Trust.any_signer()))
