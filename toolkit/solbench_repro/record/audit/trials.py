"""Samples against the judge's clock, the host's clock, the telemetry and each other."""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median

from solbench_repro.choices import Time
from solbench_repro.errors import DamagedBundleError
from solbench_repro.record import layout
from solbench_repro.record.audit.refusing import refuse_first
from solbench_repro.record.contents import Original
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.rules import Rules, Thresholds
from solbench_repro.record.setup import Method, Setup
from solbench_repro.record.statement import RunPredicate
from solbench_repro.record.telemetry import Reading, disturbances
from solbench_repro.record.trials import (
    TrialSamples,
    fewest_checks,
    most_replayed_calls,
    reference_trials,
)
from solbench_repro.record.witness import clocks_agree


def check_counts(
    evidence: Sequence[WorkloadEvidence], predicate: RunPredicate, name_of: Callable[[int], str]
) -> None:
    """A workload that passed has the trials, the calls and the checks that its method states."""
    for index, item in enumerate(evidence):
        if item.passed:
            refuse_first(
                name_of(index), _count_faults(item, predicate.setup.method, predicate.rules)
            )


def _count_faults(evidence: WorkloadEvidence, method: Method, rules: Rules) -> dict[str, object]:
    trials, reference, calls = evidence.trials, evidence.reference_trials, method.iterations
    reference_counts, checks, least_calls = (
        {0, method.trials},
        rules.thresholds.checked_calls,
        calls,
    )
    if rules.budgets_reference:
        first_trials = max(method.first_trials, 1)
        reference_counts.add(reference_trials(first_trials, rules.thresholds))
        checks, least_calls = fewest_checks(method.trials, rules.thresholds), 1

    due = method.first_trials + evidence.added_trials

    def lacks_checks(trial: TrialSamples) -> bool:
        checked = {call for call in trial.checked if call < calls}
        return len(checked) < min(1 if trial.is_back_to_back else checks, calls)

    return {
        f"does not hold the protocol's {due} trials": (
            len(trials) != due or len(reference) not in reference_counts
        ),
        f"has a trial without its {calls} samples": (
            any(len(trial.samples_ns) != calls for trial in trials)
            or not all(least_calls <= len(trial.samples_ns) <= calls for trial in reference)
        ),
        "has calls that neither checks nor a replay guarded": (
            any(trial.is_back_to_back for trial in trials) and not evidence.is_witnessed
        ),
        "has a trial without the judge's own times": any(
            len(trial.judge_wall_ns) != (0 if trial.is_back_to_back else calls) for trial in trials
        ),
        "has a trial with too few checked calls": (
            any(map(lacks_checks, trials)) and not method.is_self_checked
        ),
        "has other added trials than its protocol": (
            evidence.added_trials not in (0, method.added_trials)
        ),
    } | (_replay_faults(evidence, method, rules.thresholds) if rules.has_two_times else {})


def _replay_faults(
    evidence: WorkloadEvidence, method: Method, limits: Thresholds
) -> dict[str, object]:
    """Of a workload that passed, where each trial has a replay."""
    replays = evidence.witness.trials if evidence.witness else []
    of_reference = evidence.reference_replays
    most = most_replayed_calls(method.iterations, limits)
    usual = min(method.iterations, limits.checked_calls)
    least = min(usual, fewest_checks(method.trials, limits))
    replayed = evidence.trials_of(Time.DEVICE) + evidence.reference_trials_of(Time.DEVICE)
    return {
        "does not have one replay for each trial": (
            len(replays) not in (0, len(evidence.trials))
            or len(of_reference) not in (0, len(evidence.reference_trials))
        ),
        "has replays of the reference, though none were to be made": (
            of_reference and not method.has_two_times
        ),
        "has a replay with too few, too many or unchecked calls": (
            not all(least <= len(it.checked) == len(it.samples_ns) <= most for it in replays)
            or not all(it.checked and len(it.samples_ns) <= usual for it in of_reference)
        ),
        "has a replay without its second clock": not all(
            trial.event_ns for trial in (*replays, *replayed)
        ),
        "passes with a time that its second clock refutes": not all(
            clocks_agree(trial, limits) for trial in (*replays, *replayed)
        ),
        "passes with a time that its replays refute": replays and not evidence.is_witnessed,
    }


def check_trials(evidence: Sequence[WorkloadEvidence], predicate: RunPredicate) -> None:
    method, limits = predicate.setup.method, predicate.setup.thresholds
    tick_ns = method.timer.tick_ns
    # The example that shipped with format 1 has none.
    ticks = {tick_ns} if predicate.rules.records_limits else {tick_ns, 0}
    for index, item in enumerate(evidence):
        name = layout.samples(index)
        for trial in item.all_trials:
            refuse_first(name, _shape_faults(trial))
            refuse_first(name, _clock_faults(trial, limits))
        lists = item.trials, item.reference_trials, item.discarded_trials, item.reference_replays
        faults = {
            "has trials out of time order": any(
                one.window_s > other.window_s for trials in lists for one, other in pairwise(trials)
            ),
            "has another timer's step than its protocol": not (
                item.tick_ns in ticks or item.self_checked
            ),
            "times the reference, though the config does not": (
                item.reference_trials and not method.benchmark_reference
            ),
            "times the forward pass apart in only some trials": (
                len({bool(trial.forward_ns) for trial in item.all_trials}) > 1
            ),
            "has more trials than the protocol": len(item.trials) > method.trials,
            "discards a trial that nothing disturbed": not all(
                trial.disturbances for trial in item.discarded_trials
            ),
            f"discards more than {limits.reruns} trials": len(item.discarded_trials)
            > limits.reruns,
            f"has calls back to back under {method.protocol}": (
                not method.timer.counts_gaps
                and (item.back_to_back_ns or any(trial.is_back_to_back for trial in item.trials))
            ),
        }
        refuse_first(name, faults | _witness_faults(item, method, limits))


def _shape_faults(trial: TrialSamples) -> dict[str, object]:
    calls = len(trial.samples_ns)
    return {
        "has a trial whose times do not fit its calls": (
            len(trial.call_wall_ns) != calls
            or len(trial.judge_wall_ns) != (0 if trial.is_back_to_back else calls)
            or {len(trial.busy_ns), len(trial.event_ns), len(trial.forward_ns)} - {0, calls}
        ),
        "says that calls were checked which were never made": (
            trial.checked != sorted({call for call in trial.checked if call < calls})
        ),
    }


def _clock_faults(trial: TrialSamples, limits: Thresholds) -> dict[str, object]:
    whole_ns = [*map(operator.add, trial.samples_ns, trial.forward_ns)] or trial.samples_ns
    if trial.loop_wall_ns is None:
        said, seen = median(whole_ns), median(trial.judge_wall_ns)
    else:
        said, seen = sum(whole_ns), trial.loop_wall_ns
    waited_ns = trial.loop_wall_ns or sum(trial.judge_wall_ns)
    start, end = trial.window_s
    return {
        "has samples that are longer than the judge waited for them": said
        > limits.over_judge * seen,
        "has a trial whose calls do not fit into its window": (
            start < 0 or waited_ns > limits.over_host * 1e9 * (end - start) + limits.over_host_ns
        ),
        "has a call that was busy for longer than it lasted": any(
            map(operator.gt, trial.busy_ns, trial.samples_ns)
        ),
    }


def _witness_faults(
    evidence: WorkloadEvidence, method: Method, limits: Thresholds
) -> dict[str, object]:
    witness, is_replayed = evidence.witness, method.timer.replays
    if witness is None:
        return {"has no replay, though its samples are a replay's": is_replayed and evidence.passed}
    return {
        "has a witness, though none was to be used": not method.witness,
        "has both replays and a reason for none, or neither": (
            bool(witness.replays) == bool(witness.obstacle)
        ),
        f"has a replay whose samples do not fit {method.protocol}": any(
            (replay.trial is None) != is_replayed for replay in witness.replays
        ),
        "has a replay of which no call was checked": any(
            replay.trial and (replay.trial.is_back_to_back or not replay.trial.checked)
            for replay in witness.replays
        ),
        "passes, though its replays prove its time forged": (
            evidence.passed and not evidence.is_witnessed and witness.proves_forgery(limits)
        ),
    }


def check_telemetry(
    readings: Sequence[Reading], setup: Setup, evidence: Sequence[WorkloadEvidence]
) -> None:
    clocks = setup.clocks
    if any(one.time_s > other.time_s for one, other in pairwise(readings)):
        raise DamagedBundleError(f"{layout.TELEMETRY} has readings out of time order.")
    times = {reading.time_s for reading in readings}
    for name, trial in _named_trials(evidence):
        seen = disturbances(readings, trial.window_s, clocks, setup.thresholds) if clocks else []
        faults = {
            f"has a trial whose state does not follow from {layout.TELEMETRY}": (
                list(trial.disturbances) != seen
            ),
            f"has a window that does not begin and end at readings of {layout.TELEMETRY}": (
                clocks and not times.issuperset(trial.window_s)
            ),
        }
        refuse_first(name, faults)


def check_copies(
    predicate: RunPredicate, evidence: Sequence[WorkloadEvidence], original: Original | None
) -> None:
    """One judge makes one trial at a time, and no two take the same nanoseconds."""
    trials, telling = list(_named_trials(evidence)), predicate.setup.thresholds.telling_samples
    if original and original.predicate.nonce == predicate.nonce:
        raise DamagedBundleError("it has its original's own nonce, so it is a copy and no rerun.")
    theirs = _named_trials(original.evidence) if original else ()
    owners = {_signature(trial): "its original" for _, trial in theirs}
    for name, trial in trials:
        if len(trial.samples_ns) >= telling and _signature(trial) in owners:
            raise DamagedBundleError(f"{name} copies a trial of {owners[_signature(trial)]}.")
        owners[_signature(trial)] = name
    for (first, one), (name, other) in pairwise(sorted(trials, key=lambda it: it[1].window_s)):
        if other.window_s[0] < one.window_s[1]:
            raise DamagedBundleError(f"{name} has a trial at the same time as one of {first}.")


def _signature(trial: TrialSamples) -> tuple[int, ...]:
    if trial.loop_wall_ns is None:
        return tuple(trial.judge_wall_ns)
    return trial.loop_wall_ns, *trial.samples_ns, *trial.call_wall_ns


def _named_trials(evidence: Sequence[WorkloadEvidence]) -> Iterator[tuple[str, TrialSamples]]:
    for index, item in enumerate(evidence):
        for trial in item.all_trials:
            yield layout.samples(index), trial
