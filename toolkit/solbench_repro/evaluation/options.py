"""The choices that a caller makes for a run."""

from dataclasses import dataclass, field
from pathlib import Path

from solbench_repro.choices import ClockMode, Device, ProtocolName, RuntimeName
from solbench_repro.errors import InputError
from solbench_repro.record.setup import Setup
from solbench_repro.runtime.interface import Limits
from solbench_repro.sandbox.wire.plans import CorrectnessRules

_MAX_SECONDS = 10**6
_DEFAULT_TRIALS = 5


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    image: str | None = None
    runtime: RuntimeName | None = None
    """Docker if there is an image, else native."""
    device: Device = Device.AUTO
    gpu: str | None = None
    protocol: ProtocolName | None = None
    """sol-v1.1 on a GPU, cpu-v1 on the CPU."""
    clocks: ClockMode | None = None
    """lock for the named GPU images, else observe."""
    sm_mhz: int | None = None
    memory_mhz: int | None = None
    trials: int | None = None
    """Five, and up to ten where a device time's interval is wide. A number is kept to."""
    precision: float | None = None
    """Add trials until every 95% interval is within this percentage of its latency."""
    max_trials: int = 30
    """The limit for `precision`."""
    strict: bool = False
    timeout: float = 600
    """Seconds for each workload in each trial."""
    stop_at_timeout: bool = False
    """The workloads after one that times out then fail untried, so a hang costs one timeout."""
    compile_timeout: float = 600
    limits: Limits = field(default_factory=Limits)
    keep_staging: bool = False
    build_cache: bool = True
    overlap: bool = True
    """Start processes and compile ahead of their turns. Without it, one thing happens at a time."""
    witness: bool = True
    """On a GPU, replay each workload's call in a process that has none of the solution's code."""
    reference_budget: float = 30
    """Seconds of reference calls for each workload. A slow one is then called less often."""
    host: str | None = None
    """Measure there, through ssh. The key stays here."""
    remote_python: str | None = None
    """An interpreter on `host` that has this release already."""
    dump: Path | None = None
    """A folder for the inputs and both outputs of each workload's failing call."""
    rerun_of: Setup | None = None
    """Set by `reproduce`. No failure is put down to what this machine shares with that one."""

    def __post_init__(self) -> None:
        if self.remote_python and self.host is None:
            raise InputError("--remote-python needs a host. Name one with --host.")
        if self.planned_trials < 1:
            raise InputError("--trials must be 1 or more.")
        if not (0 < self.timeout <= _MAX_SECONDS and 0 < self.compile_timeout <= _MAX_SECONDS):
            raise InputError(f"A timeout must be above 0 and at most {_MAX_SECONDS:,} seconds.")
        if not 0 < self.reference_budget <= _MAX_SECONDS:
            raise InputError(f"--reference-budget must be above 0 and at most {_MAX_SECONDS:,}.")
        if self.protocol == ProtocolName.REPLAY and not self.witness:
            raise InputError(f"{self.protocol} is timed by its witness. Drop --no-witness.")
        if self.precision is not None and not 0 < self.precision <= 100:
            raise InputError("--precision must be a percentage above 0, and at most 100.")
        if self.runtime not in (None, RuntimeName.NATIVE) and self.image is None:
            raise InputError(f"--runtime {self.runtime} needs an image. Name one with --image.")
        if self.rules_out_gpu and self.gpu_demand:
            raise InputError(
                f"{self.gpu_demand} needs a GPU, but the CPU was chosen. Drop one of the two."
            )
        if self.clocks == ClockMode.OBSERVE and (self.sm_mhz or self.memory_mhz):
            raise InputError("--clocks observe fixes no clock. Drop it, or the clock you named.")

    @property
    def planned_trials(self) -> int:
        return _DEFAULT_TRIALS if self.trials is None else self.trials

    @property
    def correctness(self) -> CorrectnessRules:
        if self.rerun_of is None:
            return CorrectnessRules.V2
        name = self.rerun_of.method.correctness or CorrectnessRules.V1
        if name not in set(CorrectnessRules):
            raise InputError(
                f"The original was judged by the rules {name}, which this release does not know. "
                "Upgrade solbench-repro."
            )
        return CorrectnessRules(name)

    @property
    def rules_out_gpu(self) -> bool:
        return self.device == Device.CPU or self.protocol == ProtocolName.CPU

    @property
    def gpu_demand(self) -> str | None:
        """The first option that only a GPU can meet."""
        demands = {
            "--device cuda": self.device == Device.CUDA,
            "--gpu": self.gpu is not None,
            f"--protocol {self.protocol}": self.protocol not in (None, ProtocolName.CPU),
            f"--clocks {self.clocks}": self.clocks not in (None, ClockMode.OBSERVE),
            "A named clock": self.sm_mhz or self.memory_mhz,
        }
        return next((option for option, is_given in demands.items() if is_given), None)
