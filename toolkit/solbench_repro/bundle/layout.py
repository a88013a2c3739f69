"""The names of a bundle's members."""

ENVELOPE = "statement.dsse.json"
SIGNER = "signer.pub"
README = "README.txt"

OPERATION = "manifests/operation.json"
SUITE = "manifests/workloads/suite.json"
PROJECT = "manifests/project.json"
IMPLEMENTATION = "manifests/implementation.json"
PROTOCOL = "manifests/protocol.json"
ENVIRONMENT = "manifests/environment.json"
SUITE_RUN = "manifests/runs/suite.json"

PROBLEM_FOLDER = "problem/"
DEFINITION = "problem/definition.json"
WORKLOADS = "problem/workload.jsonl"
CONFIG = "problem/config.json"
SOLUTION = "solution/solution.json"
IMAGE_FOLDER = "image/"

TRACES = "evidence/traces.jsonl"
TELEMETRY = "evidence/telemetry.jsonl"


def case(index: int) -> str:
    return f"manifests/workloads/{index:03}.json"


def run(index: int) -> str:
    return f"manifests/runs/{index:03}.json"


def samples(index: int) -> str:
    return f"evidence/samples/{index:03}.json"


def log(index: int) -> str:
    return f"evidence/logs/{index:03}.json"
