"""The words that go with a workload's evidence. They may quote the problem or the solution."""

from solbench_repro.record.evidence import RecordModel


class WorkloadLog(RecordModel):
    message: str = ""
    """Why it failed."""
    warnings: dict[str, str] = {}
    output: str = ""
    """What the solution printed."""
    kernels: list[str] = []
    """What its timed calls launched."""
    reference_kernels: list[str] = []
    fixed_inputs: list[str] = []
    """Input tensors that are the same in every call."""
