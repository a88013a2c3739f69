"""All that a reader must know before quoting a bundle's figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import geometric_mean
from typing import Any, NamedTuple

from solbench_repro.bundle.verification import Bundle
from solbench_repro.problem.readers import gpu_mode, kernelbench
from solbench_repro.problem.workload import Tolerance
from solbench_repro.record.checks import STRICT_CHECKS, is_known, strict_findings
from solbench_repro.record.equivalence import TrialCounts, choose_time, has_two_times
from solbench_repro.record.official import DatasetMatch, match_dataset
from solbench_repro.record.rules import FORMATS
from solbench_repro.record.statistics import Estimate, whole_ns
from solbench_repro.record.timing import (
    PAUSE_WORDS,
    WITNESSED,
    pause_bias,
    suite_label,
    timing_words,
)
from solbench_repro.record.wording import figures, fitted_words, margin_words, time_words

_NOTABLE_GAPS = 0.05
_NOT_CHECKED = "signed, not checked by this release"


class Fact(NamedTuple):
    heading: str
    words: str
    weakens: bool = False


@dataclass(frozen=True)
class Caveats:
    bundle: Bundle

    @cached_property
    def dataset(self) -> DatasetMatch | None:
        predicate = self.bundle.predicate
        signed = predicate.problem, predicate.setup.problem_digest, predicate.workloads
        return match_dataset(*signed, self.bundle.record.documents)

    @property
    def coverage(self) -> tuple[int, int]:
        """The problem's workloads that were run, and all that it has."""
        predicate = self.bundle.predicate
        if self.dataset:
            return self.dataset.covered, self.dataset.workloads
        baselines = self.bundle.record.yardsticks.baselines
        listed = predicate.listed_workloads or (baselines.listed_workloads if baselines else None)
        return predicate.workloads, listed or predicate.workloads

    @property
    def standing(self) -> str:
        """To the dataset, in words that can be counted over many bundles."""
        if (dataset := self.dataset) is None:
            return "not from SOL-ExecBench's dataset"
        if dataset.changes:
            # Of a withheld problem, other workloads than the first look like any change.
            may_be_part = not self.bundle.record.documents and dataset.covered < dataset.workloads
            return f"NOT {'shown to be the' if may_be_part else 'the'} dataset's of that name"
        if dataset.unchecked and not self.bundle.record.documents:
            return "named as the dataset's"
        return f"from SOL-ExecBench's dataset, {'unchanged' if dataset.is_unchanged else 'in part'}"

    @property
    def flags(self) -> Counter[str]:
        """Each with the number of workloads that have it."""
        return Counter(sorted(flag for it in self.bundle.record.evidence for flag in it.warnings))

    def facts(self) -> list[Fact]:
        """In full, for `verify`, `show` and the report."""
        bundle, evidence = self.bundle, self.bundle.record.evidence
        result = f"{sum(item.passed for item in evidence)} of {len(evidence)} workloads passed"
        subset = self._subset()
        flags = (f"{flag} ({number} of {len(evidence)})" for flag, number in self.flags.items())
        facts = [
            self._problem(),
            Fact("KernelBench", self._kernelbench()),
            Fact("GPU MODE", gpu_mode.CAVEAT if self._is_gpu_mode() else ""),
            Fact("Tolerance", self._tolerance(), self._has_own_check()),
            Fact("Check", self._check(), True),
            Fact("Checks", self._checks(), bool(self._failed_checks)),
            Fact("Rules", self._other_thresholds(), True),
            Fact("Unknown", self._unknown(), True),
            Fact("Built by", "; ".join(bundle.predicate.build_tools.values())),
            Fact("Times", time_words(evidence)),
            Fact("Pass", self._backward(), True),
            Fact("Timing", self._timing(), suite_label(evidence) != WITNESSED),
            Fact("Flags", ", ".join(flags) or "none", bool(self.flags)),
            Fact(
                "Result",
                f"{result}, but {subset} were run" if subset else result,
                bool(subset) or not bundle.passed,
            ),
        ]
        if verdict := bundle.replication:
            facts.append(Fact("Verdict", margin_words(verdict), verdict.verdict != "reproduced"))
        return [fact for fact in facts if fact.words]

    def phrases(self, *, with_timing: bool = True) -> list[str]:
        """In short, for citations, captions and lists of many bundles."""
        phrases = self.phrases_by_kind().items()
        return [phrase for kind, phrase in phrases if with_timing or kind != "timing"]

    def phrases_by_kind(self) -> dict[str, str]:
        bundle, evidence = self.bundle, self.bundle.record.evidence
        failed = sum(not item.passed for item in evidence)
        changes = self.dataset.changes if self.dataset else []
        findings = sorted({name for it in evidence for name in strict_findings(it.checks)})
        phrases = {
            "failed": failed and f"{failed} of {len(evidence)} workloads failed",
            "subset": self._subset(),
            "changes": changes and f"differs from the dataset's problem in {' and '.join(changes)}",
            "sweep": bundle.predicate.swept_axes and "at sizes of the author's choice",
            "kernelbench": self._kernelbench(),
            "gpu_mode": self._is_gpu_mode() and gpu_mode.CAVEAT,
            "own_check": self._has_own_check() and "judged by the problem's own check",
            "tolerance": self._is_loose() and f"tolerance {self._tolerance()}",
            "backward": self._backward(),
            "timing": timing_words(evidence, bundle.predicate.setup),
            "pauses": self._has_old_bias() and "timed with format 1's pauses",
            "flags": self.flags and f"flagged {', '.join(self.flags)}",
            "findings": findings and f"fails --strict's {' and '.join(findings)}",
            "thresholds": self._other_thresholds() and "judged by other thresholds",
            "unknown": bundle.record.unknown and "signed in part by rules that were not checked",
            "verdict": bundle.replication and margin_words(bundle.replication),
        }
        return {kind: str(phrase) for kind, phrase in phrases.items() if phrase}

    def as_json(self) -> dict[str, Any]:
        record, dataset = self.bundle.record, self.dataset
        return {
            "workloads": len(record.evidence),
            "workloads_covered": self.coverage[0],
            "workloads_of_problem": self.coverage[1],
            "dataset": dataset and {"unchanged": dataset.is_unchanged, **asdict(dataset)},
            "tolerances": None
            if self._is_program
            else record.workloads and [it.tolerance.model_dump() for it in record.workloads],
            "timing": suite_label(record.evidence),
            "flags": list(self.flags),
            "unknown": list(record.unknown),
            "caveats": self.phrases(),
        }

    def _backward(self) -> str:
        """Work can move between the passes, so neither time may be quoted alone."""
        timed = [item for item in self.bundle.record.evidence if item.passed]
        time = choose_time([TrialCounts.of(timed)])
        spans = [max(ns, 1) for it in timed if (ns := it.forward_ns_of(time)) is not None]
        if not spans:
            return ""
        forward = figures(Estimate(whole_ns(geometric_mean(spans)), None))[0]
        kind = f" in {time} time" if has_two_times(timed) else ""
        return f"the backward pass alone, after a forward pass of {forward}{kind}"

    def _subset(self) -> str:
        covered, total = self.coverage
        return f"only {covered} of {total} workloads" if covered < total else ""

    @property
    def _failed_checks(self) -> set[str]:
        checks = (it for item in self.bundle.record.evidence for it in item.checks.items())
        return {name for name, check in checks if check.outcome == "failed"}

    def _checks(self) -> str:
        evidence = self.bundle.record.evidence
        results = Counter(
            (name, check.outcome.replace("_", " "), is_known(name, check))
            for item in evidence
            for name, check in item.checks.items()
            if check.outcome != "not_applicable" or name in STRICT_CHECKS
        )
        return ", ".join(
            f"{name} {outcome} ({number} of {len(evidence)}{'' if known else f'; {_NOT_CHECKED}'})"
            for (name, outcome, known), number in sorted(results.items())
        )

    def _unknown(self) -> str:
        unknown = self.bundle.record.unknown
        return f"{_NOT_CHECKED}: {', '.join(unknown)}" if unknown else ""

    def _other_thresholds(self) -> str:
        """A signer chooses those that its bundle signs, so a reader must see any that differ."""
        signed = self.bundle.predicate.setup.thresholds
        usual = FORMATS[self.bundle.format_version].thresholds
        others = [
            f"{name} is {'not applied' if value is None else value}, not {getattr(usual, name)}"
            for name, value in signed
            if value != getattr(usual, name)
        ]
        return f"other thresholds than this release's: {'; '.join(others)}" if others else ""

    @property
    def _is_program(self) -> bool:
        return self.bundle.predicate.setup.method.is_self_checked

    def _check(self) -> str:
        if not (
            rules := self.bundle.record.definition and self.bundle.record.definition.standalone
        ):
            return "withheld with the problem" if self._is_program else ""
        parts = (
            "its exit code",
            rules.passes and f"a line that matches '{rules.passes}'",
            rules.fails and f"none that matches '{rules.fails}'",
            f"the exit code of `{' '.join(rules.check)}`" if rules.check else None,
        )
        words = ", and ".join(filter(None, parts))
        return words if rules.is_checked else f"unchecked: only {words}"

    def _problem(self) -> Fact:
        if (dataset := self.dataset) is None:
            swept = ", at sizes of the author's choice" if self.bundle.predicate.swept_axes else ""
            kind = "a standalone program" if self._is_program else self.standing
            return Fact("Problem", kind + swept)
        if dataset.changes:
            changes = " and ".join(dataset.changes)
            return Fact("Problem", f"{self.standing}: it differs in {changes}", True)
        if dataset.unchecked and not self.bundle.record.documents:
            words = f"{self.standing}, but {dataset.unchecked}: use verify --problem"
            return Fact("Problem", words, True)
        rest = f" (not checked: {dataset.unchecked})" if dataset.unchecked else ""
        return Fact("Problem", self.standing + rest, not dataset.is_unchanged)

    def _tolerance(self) -> str:
        if self._is_program:
            return ""
        if self._has_own_check():
            return "none: the problem's own check judged the outputs, and measured no errors"
        fitted = fitted_words(item.accuracy for item in self.bundle.record.evidence)
        if (workloads := self.bundle.record.workloads) is None:
            return fitted or "withheld with the problem"
        bounds = [it.tolerance for it in workloads if not self._is_fitted(it.tolerance)]
        if shares := [
            100 * it.tolerance.fitted_ratio for it in workloads if it.tolerance not in bounds
        ]:
            fitted = f"{fitted or 'fitted to each output'}, on {_span(shares)}% of the elements"
        return "; ".join(filter(None, [fitted, _stated_words(bounds) if bounds else ""]))

    def _is_fitted(self, tolerance: Tolerance) -> bool:
        """A rerun under the first rules fits no bound."""
        return tolerance.bound == "fitted" and bool(self.bundle.predicate.setup.method.correctness)

    def _has_own_check(self) -> bool:
        return "own_check" in self.bundle.predicate.problem_rules

    def _kernelbench(self) -> str:
        if kernelbench.TAG not in self.bundle.predicate.problem_rules:
            return ""
        definition = self.bundle.record.definition
        return kernelbench.caveat_for(definition.reference if definition else None)

    def _is_gpu_mode(self) -> bool:
        return "gpu_mode" in self.bundle.predicate.problem_rules

    def _is_loose(self) -> bool:
        """The dataset's own tolerance is no caveat, however wide."""
        if self.dataset and not self.dataset.changes:
            return False
        usual = Tolerance()
        return any(
            (
                not self._is_fitted(it)
                and (it.max_atol > usual.max_atol or it.max_rtol > usual.max_rtol)
            )
            or it.required_matched_ratio < usual.required_matched_ratio
            for it in (workload.tolerance for workload in self.bundle.record.workloads or ())
        )

    def _timing(self) -> str:
        evidence = self.bundle.record.evidence
        words = timing_words(evidence, self.bundle.predicate.setup)
        if (gaps := max(item.idle_share or 0 for item in evidence)) >= _NOTABLE_GAPS:
            words += f"; up to {gaps:.0%} of a call time is the host's gaps, which vary by machine"
        return f"{words}; with {PAUSE_WORDS}" if self._has_old_bias() else words

    def _has_old_bias(self) -> bool:
        record, setup = self.bundle.record, self.bundle.predicate.setup
        return self.bundle.format_version == 1 and any(
            pause_bias(item, setup, len(log.kernels) or None) > 1
            for item, log in zip(record.evidence, record.logs, strict=True)
        )


def _stated_words(bounds: Sequence[Tolerance]) -> str:
    joint = " or " if all(it.bound == "larger" for it in bounds) else ", "
    words = (
        f"atol {_span([it.max_atol for it in bounds])}{joint}"
        f"rtol {_span([it.max_rtol for it in bounds])}, "
        f"on {_span([100 * it.required_matched_ratio for it in bounds])}% of the elements"
    )
    caps = [it.max_error_cap for it in bounds if it.max_error_cap is not None]
    return f"{words}, capped at {_span(caps)}" if len(caps) == len(bounds) else words


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:g}" for value in (min(values), max(values))))
