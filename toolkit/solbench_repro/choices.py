"""The fixed choices of the command line and the API. Light enough for `--help` to import."""

from enum import StrEnum


class ProtocolName(StrEnum):
    SOL = "sol-v1.1"
    GATED = "gated-v1"
    REPLAY = "replay-v1"
    CPU = "cpu-v1"


class ProgramProtocol(StrEnum):
    """Of a standalone program, by its source of time. None can be chosen with --protocol."""

    PRINTED = "printed-v1"
    GOOGLE_BENCHMARK = "google-benchmark-v1"
    NVBENCH = "nvbench-v1"
    TRACED = "traced-v1"


AnyProtocol = ProtocolName | ProgramProtocol


class Time(StrEnum):
    """A result's two times."""

    CALL = "call"
    """As the solution's host code launches its work, measured by its own process."""
    DEVICE = "device"
    """Of that work replayed with no gaps, where the solution has no code on the host."""


class Pass(StrEnum):
    """What a call of a problem in plain Python does."""

    FORWARD = "forward"
    BACKWARD = "backward"
    """Both passes run, and the time is that of the backward pass."""
    BOTH = "both"


class Baseline(StrEnum):
    """How the reference runs when it is timed for a speed-up, if not eagerly and as written."""

    COMPILE = "compile"
    TF32 = "tf32"
    COMPILE_TF32 = "compile-tf32"

    @property
    def is_compiled(self) -> bool:
        return self is not Baseline.TF32

    @property
    def has_tf32(self) -> bool:
        return self is not Baseline.COMPILE

    @property
    def words(self) -> str:
        """To follow "the reference"."""
        parts = {"under torch.compile": self.is_compiled, "with TF32": self.has_tf32}
        return " ".join(words for words, applies in parts.items() if applies)


class ClockMode(StrEnum):
    LOCK = "lock"
    VERIFY = "verify"
    OBSERVE = "observe"


class Dtype(StrEnum):
    """KernelBench's precisions."""

    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


class Device(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


class RuntimeName(StrEnum):
    DOCKER = "docker"
    APPTAINER = "apptainer"
    NATIVE = "native"


class Executor(StrEnum):
    LOCAL = "local"
    SLURM = "slurm"


class Part(StrEnum):
    """What a bundle may withhold."""

    PROBLEM = "problem"
    SOLUTION = "solution"


class Requirement(StrEnum):
    """What a result must be, beyond passing."""

    WITNESSED = "witnessed"
    EQUAL_BITS = "equal_bits"
    NAN_PASSED_ON = "nan_passed_on"

    @property
    def words(self) -> str:
        """What a result that meets it is."""
        return self if self is Requirement.WITNESSED else f"cleared by --strict's check {self}"


class CitationFormat(StrEnum):
    TEXT = "text"
    BIBTEX = "bibtex"
    CSL = "csl"
    CFF = "cff"


class ExportFormat(StrEnum):
    KERNELINDEX = "kernelindex"
    ATTESTATION = "attestation"
    TRACES = "traces"
    CSV = "csv"
    LATEX = "latex"
    MARKDOWN = "markdown"
    BUNDLE = "bundle"
    MACROS = "macros"


class PlotFormat(StrEnum):
    PDF = "pdf"
    SVG = "svg"
