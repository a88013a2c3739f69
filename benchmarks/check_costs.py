"""What the rules for a right answer add to a default run.

    python benchmarks/check_costs.py [--rounds N] PROBLEM [options of `run`]

It makes the same run under today's rules and under the first ones, which have no fitted bounds,
guard bands or fillers, in turn. The first run only fills the caches. Beside the whole command's
time, it gives that of the judge's requests in which most of these checks lie, which is less noisy.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

from costs import cost_of

_PRELUDE = """\
from solbench_repro.evaluation import RunOptions
from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.sandbox.wire.plans import CorrectnessRules

RunOptions.correctness = CorrectnessRules.{rules}
spent, ask = [], JudgeSession.ask

def timed(self, request, *more, **named):
    started = time.perf_counter()
    try:
        return ask(self, request, *more, **named)
    finally:
        spent.append((type(request).__name__, time.perf_counter() - started))

JudgeSession.ask = timed
atexit.register(lambda: open({path!r}, "w").write(json.dumps(spent)))
"""
_REQUESTS = ("DryRun", "CheckMemory", "RunTrial")


def seconds_of(rules: str, arguments: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "requests.json")
        # A fixed number of trials, since added ones would swamp the difference.
        options = "--trials", 5, "--bundle", Path(folder, "run.zip")
        prelude = _PRELUDE.format(rules=rules, path=str(path))
        whole = cost_of("run", *options, *arguments, prelude=prelude).seconds
        spent = json.loads(path.read_text())
    parts = {kind: sum(seconds for name, seconds in spent if name == kind) for kind in _REQUESTS}
    print(rules, f"{whole:.2f} s:", *(f"{kind} {it:.2f}" for kind, it in parts.items()), flush=True)
    return {"whole": whole, "requests": sum(parts.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=3)
    given, arguments = parser.parse_known_args()
    seconds_of("V2", [*arguments, "--trials", "1"])
    rounds = [
        (seconds_of("V1", arguments), seconds_of("V2", arguments)) for _ in range(given.rounds)
    ]
    for part in ("whole", "requests"):
        share = median((new[part] - old[part]) / old["whole"] for old, new in rounds)
        print(f"Added to the run, by the time of the {part}: {share:+.1%}")


if __name__ == "__main__":
    main()
