"""The problem's own code, which runs in the judge: inputs and the answers to them."""

from pathlib import Path
from typing import Any

import torch

from .devices import Device
from .diagnosis import describe
from .failures import Failure
from .inputs import USUAL, InputSource, Variation
from .job import CasePlan, Job
from .outputs import unpack_outputs
from .programs import import_file, write_files


class Reference:
    def __init__(self, job: Job, device: Device, folder: Path):
        program = job["reference"]
        write_files(program["files"], folder)
        try:
            self.module = import_file("problem_reference", folder / program["entry_file"])
        except (Exception, SystemExit) as error:
            raise Failure("reference_failed", describe(error)) from None
        self.job = job
        self.device = device


class Oracle:
    """One workload's questions and answers."""

    def __init__(self, reference: Reference, case: CasePlan):
        self.case = case
        self.output_names = [output["name"] for output in case["outputs"]]
        self._run = reference.module.run
        self._device = reference.device
        job = reference.job
        entrypoint = job["custom_inputs_entrypoint"]
        custom = getattr(reference.module, entrypoint) if entrypoint else None
        try:
            self._source = InputSource(
                case, job["seed"], self._device.torch_device, job["op_type"], custom
            )
        except Exception as error:
            raise Failure("inputs_failed", describe(error)) from None

    def inputs(self, occasion: str, variation: Variation = USUAL) -> list[Any]:
        try:
            values = self._source.draw(occasion, variation)
            self._device.synchronize()
        except (Exception, SystemExit) as error:
            raise Failure("inputs_failed", describe(error)) from None
        return values

    def expected(self, inputs: list[Any]) -> list[torch.Tensor]:
        """The reference may modify `inputs`."""
        try:
            outputs = unpack_outputs(self._run(*inputs), self.case["outputs"])
            self._device.synchronize()
        except Failure as failure:
            raise Failure("reference_failed", f"The reference: {failure}") from None
        except (Exception, SystemExit) as error:
            raise Failure("reference_failed", describe(error)) from None
        return [output.detach().to(self._device.torch_device) for output in outputs]
