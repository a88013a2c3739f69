"""The fixed choices of the command line and the API. Light enough for `--help` to import."""

from enum import StrEnum


class ProtocolName(StrEnum):
    SOL = "sol-v1.1"
    GATED = "gated-v1"
    CPU = "cpu-v1"


class ClockMode(StrEnum):
    LOCK = "lock"
    VERIFY = "verify"
    OBSERVE = "observe"


class Device(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


class RuntimeName(StrEnum):
    DOCKER = "docker"
    NATIVE = "native"
