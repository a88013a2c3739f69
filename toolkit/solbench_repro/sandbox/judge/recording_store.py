"""Taking a recording from a candidate, and keeping it until its last replayer has ended.

Code and memory cross in parcels, through a shared buffer of their own.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import torch

from ..shared.cubins import instructions_of
from ..shared.devices import ComputeDevice, SharedBuffer
from ..shared.layouts import extent
from ..wire import to_candidate, to_replayer
from ..wire.messages import to_json
from ..wire.recording import CodeFile, KernelLaunch, Recording, RecordingSummary, Region
from ..wire.to_candidate import CallArgument, Layout
from .exchange import Reply
from .supervision import SupervisedProcess, forged_message

_PARCEL_BYTES = 32 * 2**20
MAX_HELD_BYTES = 8 * 2**30


class TooMuchHeld(Exception):
    pass


@dataclass(frozen=True)
class HeldRecording:
    recording: Recording
    inputs: list[CallArgument]
    outputs: list[Layout]
    call_ns: int
    """What the recorded call took, by the judge's clock."""
    state: dict[Region, torch.Tensor]
    """In the host's memory. What is all zeros is left out."""

    def digest(self) -> str:
        """Of all that decides what a replay does. The recording names its code by digests."""
        described = self.recording, self.inputs, self.outputs, list(self.state)
        digest = hashlib.sha256(to_json(described).encode())
        for content in self.state.values():
            digest.update(content.numpy().data)
        return digest.hexdigest()


class RecordingStore:
    def __init__(self, device: ComputeDevice):
        self._device = device
        self._code: dict[str, bytes] = {}
        self._given: WeakKeyDictionary[SupervisedProcess, set[str]] = WeakKeyDictionary()
        self.held: dict[int, HeldRecording] = {}
        """By their workloads."""

    def take(
        self,
        case: int,
        candidate: SupervisedProcess,
        recording: Recording,
        inputs: list[CallArgument],
        reply: Reply,
    ) -> RecordingSummary:
        try:
            sizes = map(extent, reply.outputs)
            places = [Region(*place) for place in zip(recording.outputs, sizes, strict=True)]
            recording.require_inside(places)
        except ValueError as error:
            raise forged_message(error) from None
        self.held.pop(case, None)
        new = [module for module in recording.modules if module.sha256 not in self._code]
        size = sum(module.size for module in new) + sum(part.size for part in recording.state)
        if self._held_bytes() + size > MAX_HELD_BYTES:
            raise TooMuchHeld(f"The recordings would hold over {MAX_HELD_BYTES >> 30} GiB.")
        for module in new:
            self._code[module.sha256] = self._take_code(candidate, module)
        state = {}
        for part in (part for region in recording.state for part in _parcels(region)):
            candidate.ask(to_candidate.ReadMemory(self._parcel.handle, part))
            if (content := self._parcel.data[: part.size]).any():
                state[part] = content.to("cpu", copy=True)
        self.held[case] = held = HeldRecording(
            recording, inputs, reply.outputs, reply.wall_ns, state
        )
        return RecordingSummary(
            digest=held.digest(),
            code=[module.sha256 for module in recording.modules],
            instructions=instructions_digest(recording, self._code),
            operations=len(list(recording.operations())),
            omissions=sorted(set(recording.omissions)),
        )

    def start(self, replayer: SupervisedProcess, timer: to_candidate.StartTimer) -> None:
        replayer.ask(to_replayer.StartReplaying(timer, self._memory()))

    def give(self, case: int, replayer: SupervisedProcess) -> HeldRecording:
        held, handle = self.held[case], self._parcel.handle
        given = self._given.setdefault(replayer, set())
        for sha256 in {module.sha256 for module in held.recording.modules} - given:
            code = torch.frombuffer(bytearray(self._code[sha256]), dtype=torch.uint8)
            for part in code.split(_PARCEL_BYTES):
                self._pack(part)
                replayer.ask(to_replayer.AddCode(handle, len(part), sha256))
            given.add(sha256)
        replayer.ask(to_replayer.LoadRecording(held.recording, held.outputs))
        for region, content in held.state.items():
            self._pack(content)
            replayer.ask(to_replayer.WriteMemory(handle, region))
        return held

    def forget(self) -> None:
        self.held.clear()
        if self._code:
            self._parcel.data.zero_()
        self._code.clear()

    def _memory(self) -> list[Region]:
        return [region for held in self.held.values() for region in held.recording.memory]

    def _take_code(self, candidate: SupervisedProcess, module: CodeFile) -> bytes:
        code = bytearray()
        while size := min(module.size - len(code), _PARCEL_BYTES):
            candidate.ask(
                to_candidate.ReadCode(self._parcel.handle, module.sha256, len(code), size)
            )
            code += self._parcel.data[:size].cpu().numpy().data
        # Anything but a cubin would be compiled in the replayer, or read as a path.
        if hashlib.sha256(code).hexdigest() != module.sha256 or not code.startswith(b"\x7fELF"):
            raise forged_message(ValueError("a module is not the cubin that was named"))
        return bytes(code)

    def _pack(self, content: torch.Tensor) -> None:
        self._parcel.data[: len(content)].copy_(content)
        self._device.synchronize()

    def _held_bytes(self) -> int:
        state = sum(region.size for held in self.held.values() for region in held.state)
        return state + sum(map(len, self._code.values()))

    @cached_property
    def _parcel(self) -> SharedBuffer:
        return self._device.share(_PARCEL_BYTES)


def instructions_digest(recording: Recording, code: Mapping[str, bytes]) -> str:
    kernels = defaultdict(set)
    for launch in recording.operations():
        if isinstance(launch, KernelLaunch):
            kernels[launch.module].add(launch.name)
    found = (it for module, names in kernels.items() for it in instructions_of(code[module], names))
    digests = {hashlib.sha256(instructions).digest() for instructions in found}
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def _parcels(region: Region) -> Iterator[Region]:
    for start in range(region.start, region.end, _PARCEL_BYTES):
        yield Region(start, min(_PARCEL_BYTES, region.end - start))
