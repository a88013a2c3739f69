"""A campaign's samples: finding them in folders, and choosing those to time again."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.errors import InputError
from solbench_repro.problem.namesakes import told_apart
from solbench_repro.record.samples import Latencies, Sample, samples_among, winners_in_any_time

_IN_FOLDER = re.compile(r"sample_(\d{1,4})(\.(py|cu|cpp|cc|json))?", re.ASCII)


def samples_in(folder: Path) -> list[tuple[int, Path]]:
    """The files or folders sample_0, sample_1 and so on, with their numbers."""
    found = ((_IN_FOLDER.fullmatch(path.name), path) for path in folder.glob("sample_*"))
    numbered = sorted((int(it[1]), path) for it, path in found if it)
    for (number, path), (later, other) in pairwise(numbered):
        if number == later:
            raise InputError(f"{path} and {other} are both sample {number}. Renumber one.")
    return numbered


def method_names(folders: Sequence[str]) -> dict[str, str]:
    """Each is named by its folder, and by those above if another has that name."""
    paths = [Path(it).resolve() for it in folders]
    return dict(zip(folders, told_apart([it.name for it in paths], paths), strict=True))


def second_timings(outcomes: Sequence[Outcome]) -> Iterator[tuple[Outcome, str]]:
    """Each winner, with the name of its second timing. One that failed that has given way."""
    samples = samples_among(it.solution for it in outcomes)
    filed = {(it.problem, samples[it.solution]): it for it in outcomes if it.solution in samples}
    passed: dict[tuple[str, str], dict[int, Latencies]] = defaultdict(dict)
    for (problem, sample), first in filed.items():
        second = filed.get((problem, sample._replace(is_again=True)))
        if (
            first.latency_ns
            and not sample.is_again
            and not (second and second.passed < second.total)
        ):
            times = Latencies(first.latency_ns, first.device_ns, first.trials)
            passed[problem, sample.method][sample.number] = times
    for (problem, method), own in passed.items():
        for number in winners_in_any_time(own):
            yield filed[problem, Sample(method, number)], Sample(method, number, True).name
