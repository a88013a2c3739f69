"""The rules of each format. A bundle is judged by those that it was written under.

The row of a released format never changes. Format 3 signs its thresholds, so `THRESHOLDS` may.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from solbench_repro.choices import ProgramProtocol, ProtocolName
from solbench_repro.kernelindex.scalars import Count, Natural
from solbench_repro.record.fields import RecordModel
from solbench_repro.sandbox.wire.plans import CHECKED_CALLS

_Share = Annotated[float, Field(gt=0, lt=1)]
_Factor = Annotated[float, Field(ge=1, le=1e6)]


class Thresholds(RecordModel):
    """Every number that a verdict or a flag turns on.

    A new one defaults to None, which says that the bundle's writer did not apply its rule.
    """

    checked_calls: Count
    """Of one workload's timed calls, which its trials share if the reference is slow."""
    reference_trials: Count
    """The fewest that give the reference an interval."""
    reruns: Natural
    """Of disturbed trials, for each workload."""

    witness_margin: _Share
    """How far a latency may lie below its replay, unless `witness_margin_ns` is more."""
    witness_margin_ns: Natural
    forged_recordings: Count
    """How many replays must contradict their own process for a time to be called forged."""
    replay_spread: _Factor | None = None
    """To be contradicted, a claim lies this many times further below than the fastest call."""
    replay_warmups: Natural | None = None
    replay_calls: Count | None = None
    """The most in a solution's replay, which goes beyond `checked_calls` if they scatter."""
    second_clock: _Share | None = None
    """How far CUDA's events may differ from the tracer in a replay, besides `second_clock_ns`."""
    second_clock_ns: Natural | None = None
    host_bound: _Factor | None = None
    """Call time over device time, if they also differ by `host_bound_ns`."""
    host_bound_ns: Natural | None = None

    clock_tolerance_mhz: Natural
    """One step of the SM clock. A reading further off is another clock."""
    own_processes: Count
    """Those of ours that have a CUDA context during a trial."""
    launch_drift: _Share
    """How far each of the card's ceilings may move during a run."""
    bandwidth_drift: _Share
    matrix_drift: _Share

    drift: _Share
    """Between the first and the last third of a trial, unless `drift_ns` is more."""
    drift_ns: Natural
    drift_samples: Annotated[int, Field(ge=3)]
    """A shorter trial cannot show drift."""
    pause_effect: _Share
    """Between the latency with pauses and the one that is reported without."""
    idle_share: _Share
    """With less idle time between its launches, a pause before a call cannot matter."""
    pause_bias: _Factor
    """The most by which pauses between calls were measured to raise a latency."""

    large_error: _Share
    """The norm of the error over that of the output."""
    float32_error: _Share
    """Between what the type's own rounding gives and what the next narrower one does."""
    float64_error: _Share
    error_output_bytes: Natural
    """A smaller output, such as a lone sum near zero, makes any rounding error look large."""

    cache_over_memory: _Factor
    """Outputs may stay in the L2 cache, which is faster than memory, but not this much."""
    cpu_bytes_per_ns: _Factor
    least_gpu_ns: Natural | None = None
    """No call takes less, however little it moves."""
    least_cpu_ns: Natural | None = None

    over_judge: _Factor
    """The judge fails a trial whose samples are further above its own clock."""
    over_host: _Factor
    """The host's clock and the judge's may be those of two kernels, as with an engine in a VM."""
    over_host_ns: Natural
    telling_samples: Count
    """Fewer times than this could agree to the nanosecond by chance."""

    gpu_resolution_ns: Count
    """The least difference between two latencies that counts: three ticks of CUPTI's clock."""
    cpu_resolution_ns: Count
    """About the cost of reading the clock around a call."""
    rerun_risk: Annotated[float, Field(gt=0, lt=0.5)]
    """The chance of a wrong verdict that each of a rerun's tests may take."""
    rerun_outliers: _Factor | None = None
    """How many times a side's outer trials must raise its variance to be left out of the test."""
    launch_gaps: _Factor | None = None
    """How many times wider one host may make the gaps between a replay's launches than another."""
    useful_trials: Annotated[int, Field(ge=1, le=1000)]
    """The most that an inconclusive rerun may advise."""

    @property
    def replays_each_trial(self) -> bool:
        """Without these rules, a few other processes were recorded, and any could vouch."""
        return self.replay_spread is not None


@dataclass(frozen=True)
class Phrases:
    """The sentences that are signed, mostly because KernelIndex's manifests ask for words."""

    outlier_policy: str
    suite_rule: str
    campaign_titles: tuple[str, str]
    """For one problem, and for any other number."""
    program_operation: str = ""
    program_suite: str = ""
    timing: Mapping[str, str] = field(default_factory=dict)
    """In a campaign's summary, by the code that later formats store."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    version: int
    thresholds: Thresholds
    phrases: Phrases
    protocols: frozenset[str]
    summary_keys: frozenset[str]
    """Those that each row of a campaign's summary has."""

    reads_numbers: bool = False
    """4096, 4096.0 and "4096" give a problem one digest."""
    describes_catalog: bool = False
    """Manifests have the leaderboard's operation, and the architecture that was measured."""
    budgets_reference: bool = False
    """A slow reference is timed and checked against in fewer calls."""
    has_witness: bool = False
    records_limits: bool = False
    """It has the timer's step, the bytes that must move, and the problem's own rules."""

    is_open: bool = False
    """It signs its thresholds, and a later release may add fields, codes and checks to it."""
    stores_codes: bool = False
    """A log has no words for a flag that the reader derives."""
    names_adapters: bool = False
    """A converted problem's digest covers its adapter's name, and not its text."""
    refutes_times: bool = False
    """A time must fit the replays and the hardware's floor, or a program's report and its run."""
    has_two_times: bool = False
    """Device time has a protocol and runs of its own."""


_FORMAT_1 = Rules(
    version=1,
    # It had no witness and no pauses to judge. Their thresholds came with format 2.
    thresholds=Thresholds(
        checked_calls=10,
        reference_trials=3,
        reruns=2,
        witness_margin=0.05,
        witness_margin_ns=200,
        forged_recordings=2,
        clock_tolerance_mhz=15,
        own_processes=2,
        launch_drift=0.1,
        bandwidth_drift=0.05,
        matrix_drift=0.1,
        drift=0.1,
        drift_ns=300,
        drift_samples=15,
        pause_effect=0.1,
        idle_share=0.05,
        pause_bias=2.8,
        large_error=0.25,
        float32_error=1e-4,
        float64_error=1e-10,
        error_output_bytes=16,
        cache_over_memory=4,
        cpu_bytes_per_ns=500,
        over_judge=1.1,
        over_host=1.01,
        over_host_ns=10_000,
        telling_samples=5,
        gpu_resolution_ns=100,
        cpu_resolution_ns=1000,
        rerun_risk=0.05,
        useful_trials=200,
    ),
    phrases=Phrases(
        outlier_policy="The median of each trial, then the median of the trials.",
        suite_rule="Every case must pass.",
        campaign_titles=("A campaign on {} problem", "A campaign on {} problems"),
    ),
    protocols=frozenset({"sol-v1.1", "gated-v1", "cpu-v1"}),
    summary_keys=frozenset(
        {
            *("problem", "total", "passed", "failed", "latencies_ms", "failure_reasons"),
            *("solution", "state", "local_sol_score", "verdict", "bundle", "digest"),
        }
    ),
)

_FORMAT_2 = replace(
    _FORMAT_1,
    version=2,
    phrases=replace(
        _FORMAT_1.phrases,
        program_operation="The standalone program {}, which checks and times itself.",
        program_suite="The cases of {}",
        timing={
            "witnessed": "witnessed",
            "on_cpu": "self-timed (the CPU has no witness)",
            "format_1": "self-timed (format 1 had no witness)",
            "no_witness": "self-timed (no witness was used)",
            "unsupported_work": "self-timed (its work cannot be recorded)",
            "recording_failed": "self-timed (it failed while it was recorded)",
            "depends_on_values": "self-timed (its launches depend on its inputs' values)",
            "replay_failed": "self-timed (its replay failed)",
            "slower_replay": "self-timed (its replay was slower)",
            "printed-v1": "self-checked (a program's own verdict, and the time that it prints)",
            "google-benchmark-v1": (
                "self-checked (a program's own verdict, and Google Benchmark's time)"
            ),
            "nvbench-v1": "self-checked (a program's own verdict, and nvbench's time)",
            "traced-v1": "self-checked (a program's own verdict, and a trace from its own process)",
        },
    ),
    protocols=_FORMAT_1.protocols
    | {"replay-v1", "printed-v1", "google-benchmark-v1", "nvbench-v1", "traced-v1"},
    summary_keys=_FORMAT_1.summary_keys | {"timing", "timing_words", "flags"},
    reads_numbers=True,
    describes_catalog=True,
    budgets_reference=True,
    has_witness=True,
    records_limits=True,
)

THRESHOLDS = Thresholds(
    checked_calls=CHECKED_CALLS,
    reference_trials=3,
    reruns=2,
    witness_margin=0.05,
    witness_margin_ns=200,
    forged_recordings=2,
    # Work that follows the inputs' values differs from draw to draw, and a trial times one draw.
    replay_spread=2,
    replay_warmups=1,
    replay_calls=50,
    second_clock=0.02,
    # Events lie a few microseconds outside the work between them, more so around a graph.
    second_clock_ns=15_000,
    host_bound=2,
    host_bound_ns=20_000,
    clock_tolerance_mhz=15,
    own_processes=2,
    # Launches and matrix products follow the SM clock, which moves more than the memory's.
    launch_drift=0.1,
    bandwidth_drift=0.05,
    matrix_drift=0.1,
    drift=0.1,
    drift_ns=300,
    drift_samples=15,
    pause_effect=0.1,
    idle_share=0.05,
    pause_bias=2.8,
    large_error=0.25,
    # TF32 gives 3e-4.
    float32_error=1e-4,
    float64_error=1e-10,
    error_output_bytes=16,
    cache_over_memory=4,
    cpu_bytes_per_ns=500,
    least_gpu_ns=200,
    least_cpu_ns=20,
    over_judge=1.1,
    over_host=1.01,
    over_host_ns=10_000,
    telling_samples=5,
    gpu_resolution_ns=100,
    cpu_resolution_ns=1000,
    rerun_risk=0.05,
    rerun_outliers=4,
    # Two processes on one H200 differed by a sixth.
    launch_gaps=1.5,
    useful_trials=200,
)
"""What `run` applies and signs."""

CURRENT = replace(
    _FORMAT_2,
    version=3,
    thresholds=THRESHOLDS,
    phrases=replace(_FORMAT_2.phrases, timing={}),
    protocols=frozenset({*ProtocolName, *ProgramProtocol}),
    summary_keys=_FORMAT_1.summary_keys | {"timing", "timing_codes", "flags", "device_ms"},
    is_open=True,
    stores_codes=True,
    names_adapters=True,
    refutes_times=True,
    has_two_times=True,
)
"""The format that this release writes."""

FORMATS = {rules.version: rules for rules in (_FORMAT_1, _FORMAT_2, CURRENT)}
