"""Statuses, causes and flags against the errors, the tolerance and the samples."""

from datetime import datetime, timedelta

from solbench_repro.problem import Config
from solbench_repro.problem.workload import Tolerance
from solbench_repro.record import layout
from solbench_repro.record.audit.refusing import refuse_first
from solbench_repro.record.checks import derive_checks, is_known
from solbench_repro.record.contents import Record
from solbench_repro.record.evidence import Accuracy, WorkloadEvidence, WorkloadLog
from solbench_repro.record.flags import Decided, FlagRules
from solbench_repro.record.members import Members, member_model
from solbench_repro.record.rules import Rules
from solbench_repro.record.setup import Setup
from solbench_repro.record.statement import RunPredicate
from solbench_repro.record.work import refuting_floor_ns
from solbench_repro.sandbox.wire.verdicts import Flag

# A clock may be set back during a run.
_CLOCK_STEP = timedelta(days=1)


def check_verdicts(
    members: Members, predicate: RunPredicate, record: Record, *, has_logs: bool
) -> list[Decided]:
    """Returns each workload's flags that follow from its evidence."""
    setup, found = predicate.setup, []
    rules = FlagRules(setup, record.yardsticks, record.definition, record.solution)
    needs_clocks = record.workloads and member_model(members, layout.CONFIG, Config).lock_clocks
    latest = datetime.fromisoformat(predicate.created_at)
    for index, (item, log) in enumerate(zip(record.evidence, record.logs, strict=True)):
        faults: dict[str, object] = {
            f"has the status {item.status}, which its cause {item.cause} does not give": (
                item.cause and item.cause.status != item.status
            ),
            "was observed after it was signed": (
                datetime.fromisoformat(item.observed_at) - latest > _CLOCK_STEP
            ),
            "lists a flag twice, or out of order": item.warnings != sorted(set(item.warnings)),
        }
        if item.passed and item.accuracy:
            tolerance = record.workloads[index].tolerance if record.workloads else None
            faults |= _pass_faults(item.accuracy, tolerance)
        if item.passed:
            is_untimed = setup.method.benchmark_reference and not item.reference_trials
            faults |= {
                "passes without the fixed clocks that its config demands": (
                    needs_clocks and not (setup.clocks and setup.clocks.sm_mhz)
                ),
                "does not say which bytes had to move": (
                    predicate.rules.records_limits and not (item.traffic or item.self_checked)
                ),
                "passes with a time that the hardware cannot reach": (
                    predicate.rules.refutes_times and refuting_floor_ns(item, setup)
                ),
                f"does not say rightly whether it is {Flag.REFERENCE_NOT_TIMED}": (
                    is_untimed != (Flag.REFERENCE_NOT_TIMED in item.warnings)
                ),
            }
        decided = rules.as_read(index, item, log if has_logs else None)
        found.append(decided)
        for flag, words in decided.items():
            fault = f"lacks the flag {flag}" if words else f"has the flag {flag}"
            follows = "which follows from its evidence" if words else "against its evidence"
            faults[f"{fault}, {follows}"] = bool(words) != (flag in item.warnings)
        refuse_first(layout.samples(index), faults | _check_faults(item, setup))
        if has_logs:
            refuse_first(layout.log(index), _log_faults(item, log, decided, predicate.rules))
    return found


def _pass_faults(accuracy: Accuracy, tolerance: Tolerance | None) -> dict[str, object]:
    faults: dict[str, object] = {
        "passes with NaN or an infinity": accuracy.has_nan or accuracy.has_inf,
        "has outliers, though all elements match": (
            accuracy.has_outliers and accuracy.matched_ratio == 1
        ),
    }
    if tolerance:
        matched, needed = accuracy.matched_ratio, tolerance.required_matched_ratio
        needed = tolerance.fitted_ratio if accuracy.fitted_rtols else needed
        share = f"{matched:.2%}" if f"{matched:.2%}" != f"{needed:.2%}" else "too few"
        faults[f"passes with {share} of its elements matching, where {needed:.2%} must"] = (
            matched < needed
        )
        cap = tolerance.max_error_cap
        faults["passes with an error over the cap"] = (
            cap is not None and accuracy.max_absolute_error > cap
        )
    return faults


def _check_faults(evidence: WorkloadEvidence, setup: Setup) -> dict[str, object]:
    derived = derive_checks(evidence, setup)
    return {
        f"has a result of the check {name} that does not follow from its evidence": (
            check != derived.get(name)
        )
        for name, check in evidence.checks.items()
        if is_known(name, check)
    }


def _log_faults(
    evidence: WorkloadEvidence, log: WorkloadLog, decided: Decided, rules: Rules
) -> dict[str, object]:
    flags = set(evidence.warnings)
    # The reader words the flags that it derives, and a later release may derive more.
    known = {flag for flag in flags if isinstance(flag, Flag)}
    to_explain = known - decided.keys() if rules.stores_codes else flags
    return {
        "explains other flags than the samples have": not to_explain
        <= log.warnings.keys()
        <= flags,
        "tells of a failure, though the workload passed": evidence.passed and log.message,
        "says that a witnessed latency is self-timed": evidence.is_witnessed and log.self_timed,
    }
