"""The set-up of an evaluation: all that two comparable runs have in common."""

from typing import Annotated, Self

from pydantic import Field

from solbench_repro.choices import Baseline, ClockMode, ProgramProtocol, ProtocolName
from solbench_repro.kernelindex.scalars import Count, Digest, Integer, Name, Natural, Positive
from solbench_repro.problem.fields import is_empty
from solbench_repro.record.fields import RecordModel, Since
from solbench_repro.record.protocols import TIMERS, Timer
from solbench_repro.record.rules import Thresholds


class Precision(RecordModel):
    """Trials were added until every interval was this narrow, or the limit was reached."""

    percent: Positive
    min_trials: Count
    max_trials: Count


class Method(RecordModel):
    protocol: ProtocolName | ProgramProtocol
    trials: Count
    warmups: Natural
    iterations: Count
    seed: Integer
    strict: bool
    benchmark_reference: bool
    precision: Precision | None = None
    witness: Annotated[bool | None, Since(2)] = None
    """Whether calls were to be recorded and replayed. Null on the CPU, and in format 1."""
    added_trials: Annotated[Natural, Since(3)] = Field(default=0, exclude_if=is_empty)
    """Those of `trials` that were made because a device time's interval was wide."""
    correctness: Annotated[Name | None, Since(3)] = Field(default=None, exclude_if=is_empty)
    """The rules that made an answer right. Null is correctness-v1, or a program's own verdict."""
    baseline: Annotated[Baseline | None, Since(3)] = Field(default=None, exclude_if=is_empty)
    """How the reference ran when it was timed. Null is as it is written."""

    @property
    def timer(self) -> Timer:
        return TIMERS[self.protocol]

    @property
    def is_self_checked(self) -> bool:
        return isinstance(self.protocol, ProgramProtocol)

    @property
    def first_trials(self) -> int:
        """Without those that were added for a wide interval."""
        return self.trials - self.added_trials

    @property
    def planned(self) -> Self:
        """Without the trials that were added, which vary from run to run."""
        trials = self.precision.min_trials if self.precision else self.first_trials
        return self.model_copy(update={"trials": trials, "added_trials": 0})

    @property
    def has_two_times(self) -> bool:
        """Under replay-v1, the one time is device time."""
        return bool(self.witness) and not self.timer.replays


class Clocks(RecordModel):
    mode: ClockMode
    sm_mhz: Count | None = None
    """What was asked for. What was seen is in the telemetry."""
    memory_mhz: Count | None = None
    """Set only where the memory clock was locked or verified too."""
    held: bool = False
    """The clocks were seen at these values in every trial that counts."""


class Gpu(RecordModel):
    """As NVML describes it."""

    name: str
    architecture: str
    memory_bytes: Count | None
    driver: str
    vbios: str | None
    ecc: bool | None
    mig: bool | None
    persistence: bool | None
    power_limit_watts: float | None
    max_sm_mhz: Count | None
    max_memory_mhz: Count | None
    memory_bus_bits: Count | None


class Host(RecordModel):
    """Without its name."""

    cpu: str
    machine: str
    kernel: str


class Software(RecordModel):
    """As the judge found it."""

    operating_system: str
    torch: str
    cuda: str | None
    compiler: str | None
    libraries: dict[str, str]


class Distribution(RecordModel):
    """A library that the solution imports, and that is neither its source nor the stack's."""

    name: str
    version: str | None = None
    """Null for a module or a package that no installer lists."""
    digest: Digest
    """Of its files, without bytecode and without what an installer adds."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.name, self.version, f"({self.digest[7:19]})")))


class Image(RecordModel):
    """What pins the software."""

    name: str | None = None
    """The recipe's, if there is one. A mere tag is not recorded: it may name a private host."""
    digest: Digest | None = None
    """Of the layers and the configuration, so the same in every image store."""
    recipe_digest: Digest | None = None
    site_base: bool = False
    """It was built on another base than its lock names."""
    layer_digest: Annotated[Digest | None, Since(3)] = Field(default=None, exclude_if=is_empty)
    """Of the list of wheels that were laid over it."""


class Runtime(RecordModel):
    name: str
    isolated: bool
    pinned: bool
    image: Image | None = None


class Setup(RecordModel):
    harness_version: str
    evaluator_digest: Digest
    problem_digest: Digest
    solution_digest: Digest
    distributions: Annotated[list[Distribution], Since(3)] = Field(default=[], exclude_if=is_empty)
    method: Method
    runtime: Runtime
    software: Software
    host: Host
    gpu: Gpu | None
    clocks: Clocks | None
    remote: Annotated[bool, Since(2)] = False
    """It was measured on another machine than the signer's, which was reached through ssh."""
    thresholds: Thresholds
    """Formats 1 and 2 did not sign theirs, so they are added as the statement is read."""

    @property
    def implementation(self) -> tuple[str, ...]:
        """The digests of all the code that was evaluated."""
        return self.solution_digest, *(it.digest for it in self.distributions)

    @property
    def hardware(self) -> str:
        return self.gpu.name if self.gpu else self.host.cpu

    @property
    def model(self) -> str:
        """What published times must have been measured on."""
        return self.gpu.name if self.gpu else "cpu"
