"""The tables as this release writes them, in the words of the terminal and the report."""

from collections.abc import Iterable

from solbench_repro.bundle import Bundle
from solbench_repro.bundle.caveats import Caveats
from solbench_repro.publish.editions.edition import Edition, under_own_names
from solbench_repro.record import timing, wording
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.replication import RerunFinding
from solbench_repro.record.setup import Setup
from solbench_repro.record.statistics import Estimate

_DEVICE = {"device": "Device time", "device95": "95% interval"}
_CALL = {"latency": "Call time", "latency95": "95% interval"}
_DEVICE_SPEEDUP = {"device_speedup": "Device speed-up", "device_speedup95": "95% interval"}
_CALL_SPEEDUP = {"speedup": "Call speed-up", "speedup95": "95% interval"}
_FORWARD = {"device_forward": "Forward, device", "forward": "Forward, call"}
_CHECKS = {
    "peak": "Peak memory",
    "reference_peak": "Reference's",
    "max_error": "Max error",
    "timing": "Timing",
    "replayed": "Replayed",
    "host_gaps": "Host gaps",
}
_RATES = {"gb_per_s": "GB/s", "tflop_per_s": "TFLOP/s", "roofline": "Roofline"}
_SCORES = {"baseline_speedup": "vs baseline", "score": "Local score", "flags": "Flags"}
_COLUMNS = {
    "main": {"problem": "Problem", "baseline_latency": "{name} ({unit})"},
    "main, for each solution": {"speedup": "{name} (×)", "speedup95": "95% CI"},
    "main, beside": {"other_baseline_latency": "{time}"},
    "main, beside each solution": {"other_speedup": "{time}", "correct": "correct"},
    "run": {
        "workload": "Workload",
        "status": "Status",
        "latency": "Latency",
        "latency95": "95% interval",
        "forward": "Forward",
        "speedup": "Speed-up",
        "speedup95": "95% interval",
        **_CHECKS,
        **_RATES,
        **_SCORES,
    },
    "run, by device time": {
        "workload": "Workload",
        "status": "Status",
        **_DEVICE,
        **(_CALL | {"latency95": "Call interval"}),
        **_FORWARD,
        **_DEVICE_SPEEDUP,
        **_CALL_SPEEDUP,
        **_CHECKS,
        **{f"device_{name}": heading for name, heading in _RATES.items()},
        **(_SCORES | {"baseline_speedup": "Call vs baseline"}),
    },
    "run, by call time": {
        "workload": "Workload",
        "status": "Status",
        **_CALL,
        **(_DEVICE | {"device95": "Device interval"}),
        **_FORWARD,
        **_CALL_SPEEDUP,
        **_DEVICE_SPEEDUP,
        **_CHECKS,
        **_RATES,
        **_SCORES,
    },
    "runs": {"workload": "Workload"},
    "runs, for each run": {"latency": "{name}", "forward": "forward", "peak": "memory"},
    "runs, for each run, by device time": {
        "device": "{name}: device",
        "bare_latency": "call",
        "device_forward": "forward",
        "peak": "memory",
    },
    "runs, for each run, by call time": {
        "latency": "{name}: call",
        "bare_device": "device",
        "forward": "forward",
        "peak": "memory",
    },
    "rerun, by device time": {
        "workload": "Workload",
        "original_device": "Device time",
        "device": "Rerun",
        "device_ratio": "Ratio",
        "device_ratio95": "95% interval",
        "verdict": "Verdict",
        "original_latency": "Call time",
        "latency": "Call rerun",
        "latency_ratio": "Call ratio",
        "latency_ratio95": "Call interval",
    },
    "rerun, by call time": {
        "workload": "Workload",
        "original_latency": "Call time",
        "latency": "Rerun",
        "latency_ratio": "Ratio",
        "latency_ratio95": "95% interval",
        "verdict": "Verdict",
        "original_device": "Device time",
        "device": "Device rerun",
    },
    "rerun": {
        "workload": "Workload",
        "original_latency": "Original",
        "latency": "Rerun",
        "latency_ratio": "Ratio",
        "latency_ratio95": "95% interval",
        "verdict": "Verdict",
    },
    "main csv": under_own_names(
        "problem solution baseline speedup low95 high95 best problems status latency_ns timing "
        "marks caveats digest time device_speedup device_low95 device_high95 device_ns "
        "named_baseline"
    ),
    "main csv, with methods": under_own_names("samples correct best_sample timed_again"),
    "workloads csv": under_own_names(
        "problem solution workload uuid status latency_ns low95_ns high95_ns reference_latency_ns "
        "speedup gb_per_s tflop_per_s roofline_share local_sol_score max_absolute_error flags "
        "verdict hardware protocol trials clocks_held digest signer timing self_timed_reason "
        "replayed_ns idle_share margin caveats device_ns device_low95_ns device_high95_ns "
        "reference_device_ns device_speedup device_gb_per_s device_tflop_per_s "
        "device_roofline_share peak_bytes peak_basis reference_peak_bytes reference_peak_basis "
        "forward_ns forward_device_ns reference_forward_ns reference_forward_device_ns "
        "named_baseline"
    ),
    "macros": under_own_names(
        "baseline problems bundles hardware protocol conditions signer caveats time "
        "scored_problems setup"
    ),
    "macros, for each solution": under_own_names(
        "speedup interval min max problems passed fast_0 fast_0.5 fast_0.8 fast_1 fast_1.5 fast_2 "
        "score marks call_speedup device_speedup"
    ),
    "macros, for each method": under_own_names("samples correct"),
    "macros, for each method's result": under_own_names("correct best_sample"),
    "macros, for each result": under_own_names(
        "latency speedup interval status score timing marks digest call_time device_time "
        "call_speedup device_speedup"
    ),
}
_WORDS = {
    "main caption": (
        "Speed-up{time} over {baseline}, {latency}. Each figure is a geometric mean over a "
        "problem's workloads, measured on {conditions}. The fastest solution is bold, and so is "
        "any that is not significantly slower{uneven}.{times}"
    ),
    "in time": " in {time} time",
    "other time": " The columns headed {time} give the same figures in {time} time.",
    "other order": " By {time} time, the order differs in {problems}.",
    "no interval": " Where there is no interval, only the fastest is bold.",
    "set apart": " A self-timed result is not bold beside a witnessed one.",
    "mark t": "in call time, since one side has no device time",
    "constant answers": " Means and shares leave out {problems}, where the answer is a constant.",
    "mark w": "timed only once, so picking it as the best flatters it",
    "methods": (
        " Samples of each problem: {methods}. The fastest correct one is shown{again}. "
        "pass@k is the unbiased estimate, and fast_p the share of all problems that are correct "
        "with a speed-up above p. A sample without a result counts as not correct."
    ),
    "method": "{name}, {samples}",
    "timed again": ", as timed again after it was picked",
    "partly timed again": ", as timed again after it was picked, unless marked",
    "correct": "{part}/{whole}",
    "pass row": "pass@{k}",
    "fast row": "fast_{p:g}",
    "own references": "the reference, as each run timed it",
    "some own references": "the reference, as each run timed it where it had no run itself",
    "baseline's latency": "whose latency is in the second column",
    "references' latency": "with the median of those times in the second column",
    "uneven means": "; a mean that lacks a problem of another is never bold",
    "run caption": (
        "Latency of {problem}, measured on {conditions}.{caveats} {bundles} {records}. {remarks}"
    ),
    "bundles": "The signed bundles are",
    "one bundle": "The signed bundle is",
    "run's caveats": " For {name}: {caveats}.",
    "runs' legend": "The brackets hold 95% confidence intervals.",
    "flag legend": " An exclamation mark shows a flagged workload.",
    "all witnessed": " Every result was checked by a replay of its GPU work.",
    "all timing": " The results are {details}.",
    "all s": " Every result is self-timed ({details}).",
    "all k": " Every result is self-checked ({details}).",
    "all f": " Every result is flagged ({details}).",
    "all p": " Every result covers only part of its problem ({details}).",
    "all c": " For every result: {details}.",
    "all t": " Every speed-up is in call time, since one side has no device time.",
    "all w": " Each sample was timed only once, so picking the best flatters it.",
    "mean row": "geometric mean",
    "count row": "problems in it",
    "count": "{part} of {whole}",
    "timing row": "timing",
    "no caveats": "none",
    "cell failed": "failed",
    "note failed": "a workload did not pass",
    "cell refused": "refused",
    "note refused": "its files were refused",
    "cell not run": "not run",
    "note not run": "the machine could not run it",
    "cell skipped": "–",
    "note skipped": "no result",
    "cell passed": "n/a",
    "note passed": "it passed, but the baseline has no time to compare with",
    "mark s": "self-timed ({details})",
    "mark k": "self-checked ({details})",
    "mark f": "flagged ({details})",
    "mark p": "part of a problem ({details})",
    "mark c": "{details}",
}


class Current(Edition):
    knows_device_time = True
    groups_samples = True
    is_terse = True
    ties_need_intervals = True
    shows_rerun_means = True
    columns = _COLUMNS
    words = _WORDS

    def figures(
        self, latency: Estimate | None, reference: Estimate | None = None
    ) -> tuple[str, str, str]:
        return wording.figures(latency, reference)

    def conditions(self, setups: Iterable[Setup]) -> list[str]:
        return wording.joint_conditions(setups)

    def caption_conditions(self, setups: Iterable[Setup]) -> list[str]:
        return wording.joint_conditions(setups, in_prose=True)

    def caveats(self, caveats: Caveats) -> dict[str, str]:
        return caveats.phrases_by_kind()

    def self_timed_reason(self, evidence: WorkloadEvidence, setup: Setup) -> str | None:
        return timing.self_timed_reason(evidence, setup)

    def self_checked_reason(self, setup: Setup) -> str | None:
        return timing.self_checked_reason(setup)

    def finding(self, finding: RerunFinding) -> str:
        return wording.finding_words(finding)

    def verdict(self, rerun: Bundle) -> str:
        assert rerun.original and rerun.replication
        return wording.replication_words(rerun.replication, rerun.original.observed, rerun.observed)

    def yardsticks(self, bundle: Bundle) -> list[str]:
        return wording.yardstick_words(bundle.record.evidence, bundle.record.yardsticks)
