"""The judge's side of one call: seal the inputs, send the key, take the outputs."""

import secrets
from time import perf_counter_ns
from typing import Any, NamedTuple

import torch

from .devices import Device, SharedBuffer
from .failures import Failure
from .layouts import ALIGNMENT, Layout, aligned, lay_out
from .sealing import seal
from .supervision import CandidateProcess, forged_message

# An output may be a slice of something larger, and is copied with its gaps.
_MAX_OUTPUT_SPREAD = 64
_MIN_OUTPUT_ALLOWANCE = 2**30


class Mailboxes:
    """The two buffers that the judge shares with its candidates, and nothing else lives in."""

    def __init__(self, device: Device):
        self.device = device
        self.buffers: dict[str, SharedBuffer] = {}

    def size(self, name: str) -> int:
        return len(self.buffers[name].data) if name in self.buffers else 0

    def reserve(self, name: str, size: int) -> None:
        # Old buffers stay allocated, so growth doubles.
        if self.size(name) < max(size, 1):
            self.buffers[name] = self.device.share(aligned(max(size, 2 * self.size(name), 1)))


class Reply(NamedTuple):
    outputs: list[Layout]
    output_bytes: int
    input_bytes: int
    wall_ns: int
    """On the judge's clock, from sending the key to getting the outputs."""
    gate_ns: int


class Exchange:
    def __init__(self, candidate: CandidateProcess, mailboxes: Mailboxes):
        self.candidate = candidate
        self._mailboxes = mailboxes
        self._attached: dict[str, str] = {}

    def call(self, inputs: list[Any], expected_output_bytes: int) -> Reply:
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        layouts, input_bytes = lay_out(tensors)
        input_bytes = max(input_bytes, ALIGNMENT)
        key = secrets.randbits(63)
        inbox = self._provide("inbox", input_bytes)[:input_bytes]
        room = len(self._provide("outbox", expected_output_bytes))
        seal(self._mailboxes.device, tensors, layouts, inbox, key)
        places = iter(layouts)
        described = [
            {"layout": next(places), "requires_grad": value.requires_grad}
            if isinstance(value, torch.Tensor)
            else {"value": value}
            for value in inputs
        ]
        self.candidate.ask("stage", inputs=described, input_bytes=input_bytes)

        started = perf_counter_ns()
        answer = self.candidate.ask("call", key=key)
        outputs, output_bytes, gate_ns = _read_answer(answer)
        if output_bytes > room:
            limit = max(_MAX_OUTPUT_SPREAD * expected_output_bytes, _MIN_OUTPUT_ALLOWANCE)
            if output_bytes > limit:
                raise Failure("wrong_shape", f"The outputs spread over {output_bytes:,} bytes.")
            self._provide("outbox", output_bytes)
            self.candidate.ask("capture")
        return Reply(outputs, output_bytes, input_bytes, perf_counter_ns() - started, gate_ns)

    def repeat(self, last: Reply) -> Reply:
        """Another call on the last one's values, for a program whose outputs are not checked."""
        started = perf_counter_ns()
        self.candidate.ask("repeat")
        return last._replace(wall_ns=perf_counter_ns() - started)

    def inputs_were_modified(self, last: Reply) -> bool:
        self.candidate.ask("show_changes")
        return bool(self._mailboxes.buffers["inbox"].data[: last.input_bytes].any())

    def outputs(self, reply: Reply) -> list[torch.Tensor]:
        """A private copy, which the candidate can no longer improve."""
        copy = self._mailboxes.buffers["outbox"].data[: reply.output_bytes].clone()
        self._mailboxes.device.synchronize()
        try:
            return [layout.view(copy) for layout in reply.outputs]
        except (RuntimeError, TypeError) as error:
            raise forged_message(error) from None

    def _provide(self, name: str, size: int) -> torch.Tensor:
        self._mailboxes.reserve(name, size)
        handle, data = self._mailboxes.buffers[name]
        if self._attached.get(name) != handle:
            self.candidate.ask("attach", name=name, handle=handle, size=len(data))
            self._attached[name] = handle
        return data


def _read_answer(answer: dict[str, Any]) -> tuple[list[Layout], int, int]:
    try:
        outputs = [Layout(*fields) for fields in answer["outputs"]]
        end = 0
        for layout in outputs:
            numbers = (*layout.shape, *layout.strides)
            if layout.offset != end or not all(type(n) is int and n >= 0 for n in numbers):
                raise ValueError("an output's layout is impossible")
            end += aligned(layout.size)
        return outputs, end, int(answer["gate_ns"])
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise forged_message(error) from None
