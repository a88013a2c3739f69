"""The timed process's side of a workload: stage the arguments, call, hand over the outputs."""

import gc
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

import torch

from ..wire.to_candidate import CallArgument, Contents, Filling, OpenWorkload, Returned, Span
from .attribution import COPY, FILL, Phase
from .devices import ComputeDevice
from .layouts import ALIGNMENT, argument_values, extent, lay_out, lay_out_declared, views
from .outputs import unpack_outputs
from .passes import on_end_of_forward
from .peaks import AllocatorWatch, MemoryWatch, ResidentWatch
from .sealing import unseal
from .timers import Timer

_MAX_STEP = 8
# Priming gains a fraction of a microsecond, and is not worth a slow call.
_SLOW_PRIMER_NS = 5_000_000
_SLOW_PRIMERS_TOLERATED = 3
_MIN_CALLS_TO_PRIME = 5
_MIN_STAND_IN_BYTES = 64 * 2**20


@dataclass
class Staged:
    """One call's arguments: inputs, then any destinations, side by side in the arena."""

    shift: int
    inputs: torch.Tensor
    address: int
    input_bytes: int
    destination_bytes: int
    arguments: list[Any]
    destinations: list[torch.Tensor]
    written: list[torch.Tensor]
    """The inputs that are outputs too, as tensors that the solution cannot reshape."""


@contextmanager
def _without_hooks() -> Iterator[None]:
    """Keep a solution's torch modes out of the harness's own operations."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def _without_any_hooks() -> AbstractContextManager[None]:
    """Free where there are none. A delay after the flush widens the gaps of the call."""
    has_hooks = torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()
    return _without_hooks() if has_hooks else nullcontext()


@contextmanager
def _without_collections() -> Iterator[None]:
    """A collection would run finalisers, which are solution code, off the clock."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _stand_in_bytes(device: torch.device) -> int:
    """Of what is copied in place of a large workload's inputs: too much for L2 to speed that up."""
    if device.type != "cuda":
        return _MIN_STAND_IN_BYTES
    return max(_MIN_STAND_IN_BYTES, int(torch.cuda.get_device_properties(device).L2_cache_size))


def _pieces(inputs: list[CallArgument], most_bytes: int) -> list[tuple[int, int]]:
    """The start and size of each copy that restores them."""
    places = [(it.layout.offset, extent(it.layout)) for it in inputs if it.layout]
    return [
        (start + done, min(size - done, most_bytes))
        for start, size in places
        for done in range(0, size, most_bytes)
    ]


class Calls:
    def __init__(
        self,
        function: Callable[..., Any],
        device: ComputeDevice,
        timer: Timer,
        workload: OpenWorkload,
        arena: torch.Tensor | None = None,
    ):
        """With an `arena`, the arguments always lie at its start."""
        self._function = function
        self._device = device
        self._timer = timer
        self.workload = workload
        self._steps = random.Random(0)
        self._shift = 0
        self._is_fixed = arena is not None
        self._max_shift = 0 if self._is_fixed else workload.calls * _MAX_STEP * ALIGNMENT
        self._arena = self._allocate(0) if arena is None else arena
        self._pristine = self._allocate(0)
        self._outputs: list[torch.Tensor] = []
        self._stand_in_bytes = _stand_in_bytes(device.torch_device)
        self._slow_primers = 0
        self._launch_ns: int | None = None
        self.wall_ns: list[int] = []
        self.forward_wall_ns: list[int] = []
        self.splits_passes = False
        self.watches_next_call = False
        self.watch = MemoryWatch()
        self.made = 0
        self.is_timing = False
        self.is_back_to_back = False

    def stage(
        self, inputs: list[CallArgument], input_bytes: int, filling: Filling | None = None
    ) -> None:
        """Get ready for a call whose values are still sealed."""
        self._timer.mark(Phase.PRIME)
        self._launch_ns = None
        self._prime()
        self._described, self._filling = inputs, filling
        most_bytes = self._stand_in_bytes if self.workload.in_place else input_bytes
        self._pieces = _pieces(inputs, most_bytes)
        with _without_hooks():
            (self._staged,) = self._place(input_bytes, self._next_shifts(1))
        self._device.synchronize()

    def call(self, inbox: torch.Tensor, outbox: torch.Tensor, key: int) -> Returned:
        staged, timer, self._inbox = self._staged, self._timer, inbox
        is_watched, self.watches_next_call = self.watches_next_call, False
        with _without_collections():
            with _without_hooks():
                timer.mark(Phase.UNSEAL)
                unseal(inbox, staged.inputs, key)
                self._zero_destinations(staged)
                self._device.synchronize()
                # Not awaited, as in SOL-ExecBench: a copy of the inputs, then the flush.
                timer.mark(Phase.CALL)
                timer.unpin_cache()
                self._device.copy(self._pristine_address, *self._backed_up(staged))
                # A call that is not timed has no launches to hide behind a gate.
                self._gate_ns = timer.before_call(self._launch_ns if self.is_timing else 0)
            if self._filling:
                self._filled_call(self._filling)
            elif is_watched:
                self._watched_call()
            else:
                self._timed_call()
            timer.mark(Phase.CAPTURE)
            return Returned(self.capture(outbox).outputs, self._gate_ns)

    def call_back_to_back(self, count: int) -> Returned:
        """SOL-ExecBench's loop, on the last call's values. Only the last outputs are kept.

        Whatever else is done between the calls cools the host's caches, and widens their gaps.
        """
        timer = self._timer
        self.is_back_to_back = True
        if not count:
            return Returned([])
        with _without_collections():
            self._outputs = []
            with _without_hooks():
                rounds = deque(self._place(self._staged.input_bytes, self._next_shifts(count)))
            timer.mark(Phase.PRIME)
            if count >= _MIN_CALLS_TO_PRIME:
                self._prime()
            else:
                timer.mark(Phase.JOIN)
            while rounds:
                self._outputs = []
                with _without_any_hooks():
                    timer.mark(Phase.CALL)
                    self._staged = rounds.popleft()
                    self._restore(self._staged)
                    timer.unpin_cache()
                    self._gate_ns = timer.before_call(self._launch_ns)
                self._timed_call()
                self._launch_ns = self.wall_ns[-1]
            timer.mark(Phase.CAPTURE)
        return Returned([], self._gate_ns)

    def peak_bytes(self) -> int | None:
        """Destinations count, as outputs that a call allocates do."""
        seen = self.watch.peak_bytes()
        return None if seen is None else seen + self._staged.destination_bytes

    def restoring_launches(self) -> list[str]:
        copies = [COPY] * len(self._pieces)
        return [*copies, FILL] if self._staged.destination_bytes else copies

    def capture(self, outbox: torch.Tensor) -> Returned:
        """Copy the outputs' raw bytes, if the outbox has room for them."""
        with _without_hooks():
            layouts, end = lay_out(self._outputs)
            places = [outbox.data_ptr() + layout.offset for layout in layouts]
            if self.workload.written_to_inbox and (written := self._staged.written) and places:
                end, shift = (
                    layouts[-len(written)].offset,
                    self._inbox.data_ptr() - self._staged.address,
                )
                places[-len(written) :] = [tensor.data_ptr() + shift for tensor in written]
            if end <= outbox.numel():
                for tensor, layout, place in zip(self._outputs, layouts, places, strict=True):
                    if (size := extent(layout)) and place != tensor.data_ptr():
                        self._device.copy(place, tensor.data_ptr(), size, from_host=tensor.is_cpu)
                self._device.synchronize()
                self._outputs = []
        return Returned(layouts)

    def show_inputs(self, inbox: torch.Tensor) -> None:
        """Leave in the inbox the inputs as the last call left them."""
        if not self.workload.in_place:
            self._device.copy(inbox.data_ptr(), self._staged.address, self._staged.input_bytes)
            self._device.synchronize()

    def show_spans(self, spans: list[Span]) -> Contents:
        arguments = self._arena[self._staged.shift :]
        with _without_hooks():
            parts = (arguments[span.start : span.start + span.size] for span in spans)
            return Contents([part.cpu().numpy().tobytes() for part in parts])

    def _filled_call(self, filling: Filling) -> None:
        for span in filling.spans:
            if span.size:
                self._device.fill(self._staged.address + span.start, span.value, span.size)
        # Its work may start on another stream than the fills'.
        self._device.synchronize()
        with nullcontext() if filling.scratch is None else self._filled_scratch(filling.scratch):
            self._timed_call()

    def _filled_scratch(self, value: int) -> AbstractContextManager[None]:
        return self._device.filled_scratch(value)

    def _watched_call(self) -> None:
        self.watch = self._new_watch()
        self._timed_call()
        self.watch.after_call()

    def _new_watch(self) -> MemoryWatch:
        return AllocatorWatch() if self._device.torch_device.type == "cuda" else ResidentWatch()

    def _timed_call(self) -> None:
        started = self._started_ns = perf_counter_ns()
        if self.splits_passes:
            with on_end_of_forward(self._begin_backward):
                self._outputs = self._invoke(self._staged)
        else:
            self._outputs = self._invoke(self._staged)
        self._timer.after_call()
        self._device.synchronize()
        self.wall_ns.append(perf_counter_ns() - started)

    def _begin_backward(self) -> None:
        """It starts as a call does: on an idle device, with a cold cache."""
        timer = self._timer
        timer.after_call()
        self._device.synchronize()
        with _without_any_hooks():
            timer.mark(Phase.BACKWARD)
            timer.unpin_cache()
            self._gate_ns += timer.before_call(self._launch_ns if self.is_timing else 0)
        self.forward_wall_ns.append(perf_counter_ns() - self._started_ns)

    def _next_shifts(self, count: int) -> list[int]:
        shifts = []
        for _ in range(count):
            # Untimed calls share one address, which shows up a cache keyed by it.
            if self.is_timing and not self._is_fixed:
                self._shift += ALIGNMENT * self._steps.randint(1, _MAX_STEP)
            shifts.append(self._shift)
        return shifts

    def _invoke(self, staged: Staged) -> list[torch.Tensor]:
        # Unpacking can run solution code, so it happens while the clock runs.
        self.made += 1
        result = self._function(*staged.arguments)
        outputs = unpack_outputs(staged.destinations or result, self.workload.outputs)
        return outputs + staged.written

    def _prime(self) -> None:
        """Repeat the last call, to undo what the judge's turn did to caches and host threads."""
        is_worth_it = self._slow_primers < _SLOW_PRIMERS_TOLERATED and not self.workload.in_place
        if not (self.made and self.is_timing and is_worth_it):
            self._timer.mark(Phase.JOIN)
            return
        with _without_hooks():
            # New tensors, since the call may have reshaped its own in place.
            (previous,) = self._place(self._staged.input_bytes, [self._staged.shift])
            self._restore(previous)
        self._device.synchronize()
        started = perf_counter_ns()
        self._invoke(previous)
        self._launch_ns = perf_counter_ns() - started
        self._timer.mark(Phase.JOIN)
        self._device.synchronize()
        is_slow = perf_counter_ns() - started > _SLOW_PRIMER_NS
        self._slow_primers = self._slow_primers + 1 if is_slow else 0

    def _place(self, input_bytes: int, shifts: Sequence[int]) -> list[Staged]:
        declared = self.workload.outputs if self.workload.destination_passing else []
        layouts, end = lay_out_declared(declared, input_bytes)
        if self._filling:
            layouts, end = self._filling.destinations, self._filling.size
        if len(self._arena) < end + self._max_shift:
            if self._is_fixed:
                raise ValueError("The arguments do not fit the place that was given for them.")
            self._arena = self._allocate(end + self._max_shift)
        pristine_bytes = 2 * self._stand_in_bytes if self.workload.in_place else input_bytes
        if len(self._pristine) < pristine_bytes:
            self._pristine = self._allocate(pristine_bytes)
            self._pristine_address = self._pristine.data_ptr()
        arena = self._arena
        values = [argument_values(argument, arena, shifts) for argument in self._described]
        destinations = [views(layout, arena, shifts) for layout in layouts]
        places = (self._described[at].layout for at in self.workload.written_inputs)
        written = [views(layout, arena, shifts) for layout in places if layout]
        return [
            Staged(
                shift=shift,
                inputs=arena[shift : shift + input_bytes],
                address=arena.data_ptr() + shift,
                input_bytes=input_bytes,
                destination_bytes=end - input_bytes,
                arguments=arguments,
                destinations=arguments[len(values) :],
                written=[tensors[index] for tensors in written],
            )
            for index, (shift, *arguments) in enumerate(
                zip(shifts, *values, *destinations, strict=True)
            )
        ]

    def _backed_up(self, staged: Staged) -> tuple[int, int]:
        """The address and size of what is copied before a call."""
        if self.workload.in_place:
            # There is no room for a copy, and a token one keeps the same launches. It stays in
            # our own memory, since a copy from the judge's may be traced as another kind.
            return self._pristine_address + ALIGNMENT, ALIGNMENT
        return staged.address, staged.input_bytes

    def _restore(self, staged: Staged) -> None:
        """One tensor at a time, with as many of torch's operators as SOL-ExecBench takes.

        The host then gets the same head start on the device, which hides as much of a call's gaps.
        """
        for start, size in self._pieces:
            if self.workload.in_place:
                # These need no restoring, but the device must be busy for as long.
                source = self._pristine_address
                self._device.copy(source + self._stand_in_bytes, source, size)
            else:
                staged.inputs.narrow(0, start, size).copy_(self._pristine.narrow(0, start, size))
        self._zero_destinations(staged)

    def _zero_destinations(self, staged: Staged) -> None:
        if staged.destination_bytes:
            self._device.zero(staged.address + staged.input_bytes, staged.destination_bytes)

    def _allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device.torch_device)
