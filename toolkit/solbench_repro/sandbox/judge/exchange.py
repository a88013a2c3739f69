"""The judge's side of one call: seal the inputs, send the key, take the outputs."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter_ns
from typing import Any, NamedTuple

import torch

from ..shared.devices import ComputeDevice, SharedBuffer
from ..shared.layouts import ALIGNMENT, aligned, bytes_of, extent, lay_out, lay_out_declared, view
from ..shared.sealing import seal
from ..wire import to_candidate as asked
from ..wire.messages import Request
from ..wire.to_candidate import CallArgument, Layout
from ..wire.verdicts import Cause, Failure
from .guards import Guards
from .supervision import SupervisedProcess, forged_message

# An output may be a slice of something larger, and is copied with its gaps.
_MAX_OUTPUT_SPREAD = 64
_MIN_OUTPUT_ALLOWANCE = 2**30
_CHUNK_BYTES = 2**28


class Mailboxes:
    """The two buffers that the judge shares with its candidates, and nothing else lives in."""

    def __init__(self, device: ComputeDevice, input_bytes: int, output_bytes: int):
        self.device = device
        self.inbox, self.outbox = self._share(input_bytes), self._share(output_bytes)
        self._first = self.inbox.handle, self.outbox.handle

    @property
    def have_grown(self) -> bool:
        return self._first != (self.inbox.handle, self.outbox.handle)

    def wipe(self) -> None:
        self.inbox.data.zero_()
        self.outbox.data.zero_()
        self.device.synchronize()

    def reserve(self, input_bytes: int, output_bytes: int) -> None:
        self.inbox = self._at_least(self.inbox, input_bytes)
        self.outbox = self._at_least(self.outbox, output_bytes)

    def _at_least(self, buffer: SharedBuffer, size: int) -> SharedBuffer:
        # Old buffers stay allocated, so growth doubles.
        return buffer if len(buffer.data) >= size else self._share(max(size, 2 * len(buffer.data)))

    def _share(self, size: int) -> SharedBuffer:
        return self.device.share(aligned(max(size, 1)))


class Arguments(NamedTuple):
    """One call's inputs, as they are laid out for another process."""

    described: list[CallArgument]
    tensors: list[torch.Tensor]
    layouts: list[Layout]
    size: int

    @classmethod
    def of(cls, inputs: list[Any], margin: int = 0) -> "Arguments":
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        layouts, size = lay_out(tensors, margin=margin)
        places = iter(layouts)
        described = [
            CallArgument(next(places), value.requires_grad)
            if isinstance(value, torch.Tensor)
            else CallArgument(value=value)
            for value in inputs
        ]
        return cls(described, tensors, layouts, max(size, ALIGNMENT))


class Sealed(NamedTuple):
    """Inputs that wait in the inbox."""

    described: list[CallArgument]
    size: int
    key: int


class Reply(NamedTuple):
    outputs: list[Layout]
    output_bytes: int
    input_bytes: int
    wall_ns: int
    """On the judge's clock, from sending the key to getting the outputs."""
    gate_ns: int
    queued_ns: int
    """The part of the wall time in which either process waited for a CPU. 0 on a GPU."""


class Exchange:
    def __init__(self, process: SupervisedProcess, mailboxes: Mailboxes):
        self.process = process
        self._mailboxes = mailboxes
        self._attached: asked.AttachMailboxes | None = None
        self._guards: Guards | None = None

    @property
    def device_kind(self) -> str:
        return self._mailboxes.device.torch_device.type

    def open(self, workload: asked.OpenWorkload, input_bytes: int, output_bytes: int) -> None:
        self._output_bytes, self._workload = output_bytes, workload
        if workload.in_place and workload.destination_passing:
            input_bytes = lay_out_declared(workload.outputs, input_bytes)[1]
        self._provide(input_bytes, output_bytes)
        self.process.ask(workload)

    @contextmanager
    def guarded(self, guards: Guards) -> Iterator[None]:
        """Within it, each call has their bands and fillers, and they note a breach."""
        self._guards = guards
        try:
            yield
        finally:
            self._guards = None

    def call(self, inputs: list[Any]) -> Reply:
        return self.call_sealed(self.seal(inputs))

    def seal(self, inputs: list[Any]) -> Sealed:
        arguments = Arguments.of(inputs, self._guards.margin if self._guards else 0)
        key, mailboxes = secrets.randbits(63), self._mailboxes
        self._provide(arguments.size, self._output_bytes)
        inbox = mailboxes.inbox.data[: arguments.size]
        seal(mailboxes.device, arguments.tensors, arguments.layouts, inbox, key)
        return Sealed(arguments.described, arguments.size, key)

    def call_sealed(self, sealed: Sealed) -> Reply:
        guards, self._described = self._guards, sealed.described
        filling = guards.filling(sealed.described, sealed.size) if guards else None
        self.process.ask(asked.Stage(sealed.described, sealed.size, filling))
        reply = self._reply_to(asked.Call(sealed.key), sealed.size)
        if guards:
            try:
                guards.inspect(self.process.ask(asked.ShowSpans(guards.bands)).of_spans)
            except ValueError as error:
                raise forged_message(error) from None
        return reply

    def last_outputs(self) -> Reply:
        """Of calls that were made back to back."""
        return self._reply_to(asked.Capture(), 0)

    def modified_inputs(self, inputs: list[Any]) -> set[int]:
        """Of the last call, before the reference has had them. Those that it writes may be."""
        self.process.ask(asked.ShowInputs())
        arguments, inbox = Arguments.of(inputs), self._mailboxes.inbox.data
        modified = set()
        for position, (tensor, argument) in enumerate(
            zip(inputs, arguments.described, strict=True)
        ):
            if (layout := argument.layout) is None or position in self._workload.written_inputs:
                continue
            shown = inbox[layout.offset : layout.offset + extent(layout)].split(_CHUNK_BYTES)
            pairs = zip(bytes_of(tensor).split(_CHUNK_BYTES), shown, strict=True)
            if not all(torch.equal(ours.to(theirs.device), theirs) for ours, theirs in pairs):
                modified.add(position)
        return modified

    def outputs(self, reply: Reply) -> list[torch.Tensor]:
        """A private copy, which the candidate can no longer improve."""
        layouts, inbox = self._in_outbox(reply.outputs), self._mailboxes.inbox.data
        copy = self._mailboxes.outbox.data[: _end_of(layouts)].clone()
        positions = self._workload.written_inputs if self._workload.written_to_inbox else []
        written = [
            view(replace(it, offset=0), inbox[it.offset : it.offset + aligned(extent(it))].clone())
            for at in positions
            if (it := self._described[at].layout)
        ]
        self._mailboxes.device.synchronize()
        try:
            return [view(layout, copy) for layout in layouts] + written
        except (RuntimeError, TypeError) as error:
            raise forged_message(error) from None

    def _in_outbox(self, outputs: list[Layout]) -> list[Layout]:
        workload = self._workload
        return outputs[: len(workload.outputs)] if workload.written_to_inbox else outputs

    def _reply_to(self, request: Request[asked.Returned], input_bytes: int) -> Reply:
        queued_before, started = self._queued_ns(), perf_counter_ns()
        answer = self.process.ask(request)
        output_bytes, needed = _end_of(answer.outputs), _end_of(self._in_outbox(answer.outputs))
        if needed > len(self._mailboxes.outbox.data):
            if needed > max(_MAX_OUTPUT_SPREAD * self._output_bytes, _MIN_OUTPUT_ALLOWANCE):
                raise Failure(Cause.WRONG_SHAPE, f"The outputs spread over {needed:,} bytes.")
            self._provide(0, needed)
            self.process.ask(asked.Capture())
        wall_ns = perf_counter_ns() - started
        queued_ns = self._queued_ns() - queued_before
        return Reply(answer.outputs, output_bytes, input_bytes, wall_ns, answer.gate_ns, queued_ns)

    def _queued_ns(self) -> int:
        # On a GPU the judge's clock accuses nobody, and the pause before a call must stay short.
        return self.process.queued_ns() if self.device_kind == "cpu" else 0

    def _provide(self, input_bytes: int, output_bytes: int) -> None:
        self._mailboxes.reserve(input_bytes, output_bytes)
        request = asked.AttachMailboxes(self._mailboxes.inbox.handle, self._mailboxes.outbox.handle)
        if request != self._attached:
            self.process.ask(request)
            self._attached = request


def _end_of(outputs: list[Layout]) -> int:
    end = 0
    try:
        for layout in outputs:
            if layout.offset != end:
                raise ValueError("an output's layout is impossible")
            end += aligned(extent(layout))
    except ValueError as error:
        raise forged_message(error) from None
    return end
