"""Scores over many problems. One that failed, or got no bundle, stays in the denominator."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from solbench_repro.bundle.outcomes import Outcome
from solbench_repro.choices import Time
from solbench_repro.record.samples import samples_among
from solbench_repro.record.wording import count

THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)
"""Those at which KernelBench reports `fast_p`."""


def fast_p(speedups: Sequence[float | None], p: float) -> float:
    """The share that is correct, with a speed-up strictly above `p`.

    None is a problem that is not correct. 0 is a correct one whose baseline has no time.
    """
    return fmean(it is not None and (p == 0 or it > p) for it in speedups)


def pass_at(k: int, samples: int, correct: Sequence[int]) -> float:
    """The chance that k of a problem's samples hold a correct one, as a mean over the problems.

    `correct` has a count for each problem. This is Chen et al.'s unbiased estimator (2021).
    """
    subsets = math.comb(samples, k)
    return fmean((subsets - math.comb(samples - it, k)) / subsets for it in correct)


def usual_ks(*samples: int) -> list[int]:
    """Those at which to report pass@k, for methods with so many samples."""
    return sorted({*samples, *(k for k in (1, 5, 10, 100) if k <= max(samples))})


def fast_ps(speedups: Sequence[float | None]) -> dict[str, float]:
    """At each threshold, by its name. There is none of no problem."""
    return {f"fast_{p:g}": fast_p(speedups, p) for p in THRESHOLDS if speedups}


def mean_sol_score(scores: Sequence[float | None], without_bundle: int) -> tuple[float, int] | None:
    """Of one solution, with the number of problems. One that ran without baselines is left out."""
    found = [score for score in scores if score is not None]
    total = len(found) + without_bundle
    return (fmean(found + [0] * without_bundle), total) if found else None


def score_words(outcomes: Sequence[Outcome], time: Time | None = None) -> Iterator[str]:
    """For the summary of a campaign. Samples are scored as methods, by a scoreboard."""
    if constant := sorted({it.problem for it in outcomes if it.has_constant_answer}):
        yield f"Scores leave out {', '.join(constant)}, where the answer is a constant."
        outcomes = [it for it in outcomes if it.problem not in constant]
    samples = samples_among(it.solution for it in outcomes)
    others = {it.problem for it in outcomes if it.bundle and not it.is_kernelbench}
    problems = {it.problem for it in outcomes} - others
    for solution in dict.fromkeys(it.solution for it in outcomes if it.state != "skipped"):
        if solution in samples:
            continue
        own = [it for it in outcomes if it.solution == solution]
        scores = [it.sol_score for it in own if it.bundle]
        if score := mean_sol_score(scores, len(own) - len(scores)):
            subsets = sum(it.is_subset and it.sol_score is not None for it in own)
            yield (
                f"Local SOL score of {solution}: {score[0]:.3f} over {count(score[1], 'problem')} "
                f"(arithmetic mean){f', {subsets} of them only in part' if subsets else ''}."
            )
        if any(it.is_kernelbench for it in outcomes):
            passed = {it.problem: it for it in own if it.bundle and it.passed == it.total}
            times = {name: it.speedup_time(time) for name, it in passed.items()}
            speedups = [
                (passed[it].speedup_of(times[it]) or 0) if it in passed else None for it in problems
            ]
            which = ""
            if any(it.has_two_times for it in passed.values()):
                which = f" in {' or '.join(sorted({*times.values()}, reverse=True))} time"
            shares = ", ".join(f"{name} {it:.1%}" for name, it in fast_ps(speedups).items())
            named = sorted({it.baseline.words for it in passed.values() if it.baseline})
            reference = " ".join(["the reference", " or ".join(named)]).strip()
            untimed = speedups.count(0)
            yield (
                f"{solution} against {reference}{which}, "
                f"of {count(len(problems), 'problem')}: {shares}."
                + (f" {untimed} without a timed reference count only in fast_0." if untimed else "")
            )
