"""Whether real solutions reproduce on another machine, and copies with 10% more work do not.

    python benchmarks/reruns.py sign PROBLEMS --solution 'runs/{}/best.json' --out one -- --image I
    python benchmarks/reruns.py rerun one/bundles.zip --out two -- --yes
    python benchmarks/reruns.py peer two/bundles.zip --out three --peer sol-execbench

`sign` runs each solution at its smallest, middle and largest workload. Take its `bundles.zip` to
another machine for `rerun`. `peer` sets the call times of bundles that this machine made against
SOL-ExecBench's. PROBLEMS holds one folder for each problem, and `{}` stands for that folder's name.
What follows `--` goes to `run` and `reproduce`. Each step stops at its time limit, keeps
`results.jsonl` and `bundles.zip` up to date, and goes on when it is started again.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

from in_process import OutOfTime, exit_code
from sweep import (
    NO_REFERENCE,
    OURS,
    PEER,
    Outcome,
    chosen_workloads,
    print_ratios,
    read_traces,
    typical,
    write_inputs,
)

from solbench_repro.bundle import Bundle, Trust, layout, verify_bundle
from solbench_repro.choices import Time
from solbench_repro.evaluation.judge_session import keeping_importer
from solbench_repro.record.replication import judge_replication, ran_other_code, verdict_time
from solbench_repro.record.wording import finding_words
from solbench_repro.review import compare

Row = dict[str, Any]
TUNES = re.compile(r"autotune\(|torch\.compile\b")
MORE_WORK, MARGIN = 0.1, 0.05
# Appended to a solution. The shapes of its first arguments tell which workload it is called on.
SLOWER = """

def slowed_entry(*arguments):
    import time

    import torch

    result = {entry}(*arguments)
    tensors = [it for it in arguments[:{inputs}] if isinstance(it, torch.Tensor) and it.dim()]
    extra_ns = {extra_ns!r}[tuple(tuple(it.shape) for it in tensors)]
    if {cycles_per_ns}:
        torch.cuda._sleep(round(extra_ns * {cycles_per_ns}))
    else:
        end = time.perf_counter_ns() + extra_ns
        while time.perf_counter_ns() < end:
            pass
    return result
"""


class Step:
    """Its folder, and the time that it has left."""

    def __init__(self, given: argparse.Namespace, flags: list[str]):
        self.folder, self._each, self._flags = given.out, given.each, flags
        self._end = time.monotonic() + given.seconds
        self._results = self.folder / "results.jsonl"
        self.folder.mkdir(parents=True, exist_ok=True)
        lines = self._results.read_text().splitlines() if self._results.exists() else []
        self.rows: dict[str, Row] = {row["name"]: row for row in map(json.loads, lines)}

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def call(self, name: str, *arguments: object) -> Bundle | None:
        """Notes why there is no bundle, unless the step's own time ran out."""
        path, limit = self.folder / f"{name}.zip", min(self._each, self.seconds_left)
        if limit <= 0:
            return None
        own = ("--yes", "--unpinned") if arguments[0] == "run" else ()
        command = [*map(str, arguments), *(flag for flag in self._flags if flag not in own)]
        log = self.folder / f"{name}.log"
        try:
            code = exit_code([*command, "--bundle", str(path), "--force"], log, limit)
        except OutOfTime:
            if limit == self._each:
                self.add(name, verdict="too slow")
            return None
        if code not in (0, 1, 4) or not path.exists():
            self.add(name, verdict=f"exit {code}", words=log.read_text()[-400:])
            return None
        return read(path)

    def add(self, name: str, **facts: Any) -> None:
        self.rows[name] = row = {"name": name, **facts}
        with self._results.open("a") as file:
            file.write(json.dumps(row) + "\n")
        if (path := self.folder / f"{name}.zip").exists():
            with zipfile.ZipFile(self.folder / "bundles.zip", "a") as pack:
                pack.write(path, path.name)
        print(f"{name:<12}{row['verdict']:<16}{row.get('words', '')}", flush=True)


def read(path: Path) -> Bundle:
    return verify_bundle(path, Trust.any_signer())


def tunes(solution: Path) -> bool:
    sources = json.loads(solution.read_text())["sources"]
    return any(TUNES.search(source["content"]) for source in sources)


def times_us(bundle: Bundle) -> Row:
    return {
        f"{kind}_us": [
            found.ns / 1e3 if (found := item.latency_of(kind)) else None
            for item in bundle.record.evidence
        ]
        for kind in Time
    }


def ratios(base: Bundle, other: Bundle) -> Row:
    pairs = [*zip(base.record.evidence, other.record.evidence, strict=True)]
    return {
        f"{kind}_ratios": [
            round(after.ns / before.ns, 4)
            for one, two in pairs
            if (before := one.latency_of(kind)) and (after := two.latency_of(kind))
        ]
        for kind in Time
    }


def sign(given: argparse.Namespace, step: Step) -> None:
    solutions = {
        folder.name: path
        for folder in sorted(given.problems.iterdir(), key=lambda it: (len(it.name), it.name))
        if (path := Path(given.solution.format(folder.name))).exists()
        and folder.name not in given.skip
    }
    # In turns, so that a step which is cut short still has both kinds.
    kinds = ([name for name, it in solutions.items() if tunes(it) == kind] for kind in (1, 0))
    names = given.only or filter(None, chain(*zip_longest(*kinds)))

    def passed() -> list[Row]:
        return [row for row in step.rows.values() if row["verdict"] == "passed"]

    for name in (name for name in names if name not in step.rows):
        if len(passed()) >= given.count:
            break
        folder, started = given.problems / name, time.monotonic()
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as workloads:
            print(*chosen_workloads(folder, [0, 0.5, 1]), sep="\n", file=workloads, flush=True)
            files = "--definition", folder / "definition.json", "--workload", workloads.name
            bundle = step.call(name, "run", *files, "--solution", solutions[name])
        if bundle:
            times = times_us(bundle)
            step.add(
                name,
                verdict="passed" if bundle.passed else "failed",
                tunes=tunes(solutions[name]),
                seconds=round(time.monotonic() - started, 1),
                words=f"device {times['device_us']}, call {times['call_us']} µs",
                **times,
            )
    tuning = sum(row["tunes"] for row in passed())
    print(f"{len(passed())} of {given.count} are signed; {tuning} of them autotune or compile.")


def slower_solution(bundle: Bundle) -> dict[str, Any] | None:
    """It spins on the GPU after its own work. None if it cannot tell its workloads apart."""
    record, setup = bundle.record, bundle.predicate.setup
    assert record.definition and record.workloads
    solution = solution_of(bundle)
    file, _, entry = solution["spec"]["entry_point"].partition("::")
    calibration, extra_ns = record.yardsticks.calibration, {}
    for workload, item in zip(record.workloads, record.evidence, strict=True):
        if (latency := item.device if setup.gpu else item.latency) is None:
            return None
        axes = record.definition.resolve_axes(workload.axes)
        shapes = (spec.resolve_shape(axes) for spec in record.definition.inputs.values())
        # The further launch takes time even if it spins for none.
        launch_ns = calibration.before.launch_ns if calibration else 0
        extra_ns[tuple(map(tuple, filter(None, shapes)))] = max(
            MORE_WORK * latency.ns - launch_ns, 0
        )
    if not file.endswith(".py") or len(extra_ns) < len(record.workloads):
        return None
    source = next(source for source in solution["sources"] if source["path"] == file)
    source["content"] += SLOWER.format(
        entry=entry,
        inputs=len(record.definition.inputs),
        extra_ns=extra_ns,
        cycles_per_ns=(setup.gpu.max_sm_mhz or 0) / 1e3 if setup.gpu else 0,
    )
    solution["spec"]["entry_point"] = f"{file}::slowed_entry"
    return solution


def write_problem(bundle: Bundle, work: str, config: str, solution: object) -> list[str]:
    with bundle.files() as members:
        definition = json.loads(members[layout.DEFINITION].read())
        workloads = members[layout.WORKLOADS].read().decode()
    return write_inputs(Path(work), definition, workloads, config, json.dumps(solution))


def solution_of(bundle: Bundle) -> dict[str, Any]:
    with bundle.files() as members:
        return json.loads(members[layout.SOLUTION].read())


def run_slower(name: str, original: Bundle, step: Step) -> None:
    with tempfile.TemporaryDirectory() as work:
        options = write_problem(original, work, "{}", slower_solution(original))
        copy = step.call(name, "run", *options)
    if copy is None:
        return
    comparison, kind = compare(original, copy), verdict_time(original.predicate.setup)
    contrast = comparison.device_suite or comparison.suite
    as_rerun = judge_replication(original.observed, copy.observed, MARGIN, kind).verdict
    found = ratios(original, copy)
    step.add(
        name,
        verdict=contrast.reading if contrast else "failed",
        as_rerun=as_rerun,
        gate=compare(original, copy, kind).gate(MARGIN),
        words=f"{as_rerun}; device {found['device_ratios']}, call {found['call_ratios']}",
        **found,
    )


def unpacked(pack: Path, folder: Path) -> Iterator[tuple[str, Bundle]]:
    with zipfile.ZipFile(pack) as packed:
        for name in packed.namelist():
            if (bundle := read(Path(packed.extract(name, folder)))).passed:
                yield Path(name).stem, bundle


def rerun(given: argparse.Namespace, step: Step) -> None:
    originals = dict(unpacked(given.pack, step.folder / "originals"))

    def shortest(name: str) -> int:
        found = (it.device or it.latency for it in originals[name].record.evidence)
        return min(latency.ns for latency in found if latency)

    # A further launch is more than a tenth of a short call.
    able = [name for name, bundle in originals.items() if slower_solution(bundle)]
    able = [name for name in able if name not in given.no_copy]
    copied = sorted(able, key=shortest, reverse=True)[: given.copies]
    for name, original in originals.items():
        arguments = "reproduce", original.path, "--any-signer"
        if name not in step.rows and (again := step.call(name, *arguments)):
            assert again.replication
            found = ratios(original, again)
            findings = [*map(finding_words, again.replication.workloads)]
            step.add(
                name,
                verdict=again.replication.verdict,
                findings=findings,
                other_code=sum(
                    map(ran_other_code, original.record.evidence, again.record.evidence)
                ),
                words=f"device {found['device_ratios']}, call {found['call_ratios']}; "
                + ", ".join(dict.fromkeys(findings)),
                **found,
                **times_us(again),
            )
        if name in copied and f"{name}-slower" not in step.rows:
            run_slower(f"{name}-slower", original, step)
    summarise([*step.rows.values()], len(originals))


def ask_peer(name: str, bundle: Bundle, given: argparse.Namespace, step: Step) -> None:
    outcome = Outcome(name, PEER, 0, [])
    with tempfile.TemporaryDirectory() as work:
        options = write_problem(bundle, work, NO_REFERENCE, solution_of(bundle))
        command = [*shlex.split(given.peer), *options, "-o", "out.jsonl"]
        subprocess.run(["timeout", str(given.each), *command], cwd=work, capture_output=True)
        if (traces := Path(work, "out.jsonl")).exists():
            read_traces(outcome, traces)
    verdict, theirs = " ".join(dict.fromkeys(outcome.verdicts)), outcome.latencies_us
    words = f"{theirs} µs beside our {times_us(bundle)['call_us']}"
    step.add(name, verdict=verdict or "no traces", words=words, call_us=theirs)


def peer(given: argparse.Namespace, step: Step) -> None:
    ours = {
        name: bundle
        for name, bundle in unpacked(given.pack, step.folder / "ours")
        if not name.endswith("-slower") and name not in given.skip
    }
    rounds = {name: [f"{name}-{number}" for number in range(given.rounds)] for name in ours}
    with ThreadPoolExecutor(given.jobs) as pool:
        for number in range(given.rounds):
            if step.seconds_left <= 0:
                break
            due = {key: ours[it] for it in ours if (key := rounds[it][number]) not in step.rows}
            list(pool.map(partial(ask_peer, given=given, step=step), due, due.values()))
    pairs = [
        (
            Outcome(name, OURS, 0, [], times_us(ours[name])["call_us"]),
            [Outcome(name, PEER, 0, [], step.rows[it]["call_us"]) for it in done],
        )
        for name, keys in rounds.items()
        if (done := [key for key in keys if key in step.rows])
    ]
    print_ratios("ours over the peer's", ((own, typical(theirs)) for own, theirs in pairs))
    print_ratios("its first round over its last", ((it[0], it[-1]) for _, it in pairs if it[1:]))


def summarise(rows: list[Row], originals: int) -> None:
    def tally(words: Iterator[str]) -> str:
        return ", ".join(f"{number} {word}" for word, number in Counter(words).most_common())

    copies = [row for row in rows if row["name"].endswith("-slower")]
    reruns = [row for row in rows if row not in copies]
    print(f"Reruns of {len(reruns)} of {originals}: {tally(row['verdict'] for row in reruns)}")
    for kind in (Time.DEVICE, Time.CALL):
        found = (ratio for row in reruns for ratio in row.get(f"{kind}_ratios", ()))
        if apart := [max(ratio, 1 / ratio) - 1 for ratio in found]:
            near = (f"{sum(it <= by for it in apart)} within {by:.0%}" for by in (0.02, 0.05))
            print(
                f"  {kind} time, {len(apart)} workloads: {', '.join(near)}; "
                f"median {median(apart):.1%}, worst {max(apart):.1%}"
            )
    print(f"  {sum(row.get('other_code', 0) for row in reruns)} workloads ran other code")
    print(f"Copies with {MORE_WORK:.0%} more work: {tally(row['verdict'] for row in copies)}")
    for key in ("as_rerun", "gate"):
        print(f"  {key.replace('_', ' ')}: {tally(row[key] for row in copies if key in row)}")


STEPS = {"sign": sign, "rerun": rerun, "peer": peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(dest="step", required=True)
    first, second, third = map(steps.add_parser, STEPS)
    first.add_argument("problems", type=Path)
    first.add_argument("--solution", metavar="PATTERN", required=True)
    first.add_argument("--count", type=int, default=20, help="stop when so many have passed")
    first.add_argument("--only", nargs="+", metavar="NAME", help="these problems, in this order")
    second.add_argument("pack", type=Path, help="the bundles.zip of `sign`")
    second.add_argument("--copies", type=int, default=5, help="of so many, run a slower copy")
    second.add_argument("--no-copy", nargs="+", metavar="NAME", default=[], help="none of these")
    third.add_argument("pack", type=Path, help="the bundles.zip of either other step")
    third.add_argument("--peer", metavar="COMMAND", required=True)
    third.add_argument("--rounds", type=int, default=2)
    third.add_argument("--jobs", type=int, default=1, help="only if its runs take turns on the GPU")
    for each in (first, third):
        each.add_argument("--skip", nargs="+", metavar="NAME", default=[])
    for each in (first, second, third):
        each.add_argument("--out", type=Path, required=True, metavar="DIR")
        each.add_argument("--seconds", type=float, default=540, help="for the whole step")
        each.add_argument("--each", type=float, default=120, help="seconds for one solution")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, flags = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    step = Step(given, flags)
    with keeping_importer():
        STEPS[given.step](given, step)
    if step.seconds_left <= 0:
        print("The time ran out. Start it again to go on.")


if __name__ == "__main__":
    main()
