"""What `reproduce` keeps of an earlier rerun of a campaign."""

import json
from pathlib import Path

from solbench_repro.campaign import reproducing
from support.campaigns import CONFIG
from support.problems import in_process, write_problem


def test_a_failure_that_another_evaluator_signed_is_not_reused(monkeypatch):
    write_problem("problem", config=CONFIG)
    broken = Path("broken").absolute()
    Path("kernel.py").write_text(
        "import os\n\n\ndef run(x, weight):\n"
        f"    return x @ weight + os.path.exists({str(broken)!r})\n"
    )
    few = "--device", "cpu", "--trials", 2
    in_process("run", "problem", "--solution", "kernel.py", *few, "--out", "out", expect=0)

    def rerun():
        done = in_process("reproduce", "out", *few, "--margin", 100_000, "--json")
        (outcome,) = json.loads(done.stdout)
        return outcome["verdict"]

    broken.touch()
    assert rerun() == "differs"
    broken.unlink()
    assert rerun() == "differs"
    monkeypatch.setattr(reproducing, "evaluator_digest", lambda: "that of a later release")
    assert rerun() != "differs"
