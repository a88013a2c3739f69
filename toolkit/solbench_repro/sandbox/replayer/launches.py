"""A recording as driver calls that are ready to be made, between two events.

A forward pass that is timed apart comes first, and has ended before the first of the two.
"""

import ctypes
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from ctypes import byref, c_uint64
from dataclasses import replace
from typing import Any

from ..shared import driver
from ..shared.attribution import BOUNDARY_BYTES, MARK_VALUE
from ..shared.driver import DEFAULT_STREAM
from ..shared.passes import end_forward
from ..wire.recording import (
    BARRIER,
    DeviceCopy,
    Download,
    Fill,
    GraphLaunch,
    KernelLaunch,
    MemoryOperation,
    MemoryOperations,
    Operation,
    Recording,
    Rows,
    Step,
    Upload,
    host_bytes,
)
from .variables import Module, Variables

_NON_BLOCKING, _UNTIMED = 1, 2
_MAX_DYNAMIC_SHARED, _CARVEOUT, _ANY_CLUSTER_SIZE = 8, 9, 14
_RELAXED_CAPTURE, _SET_DEPENDENCIES = 2, 1
_NOT_READY = 600

_DriverCall = tuple[Any, ...]
"""A function's name, then its arguments."""


class Launches:
    def __init__(self, recording: Recording, modules: Mapping[str, Module]):
        """`modules` are the loaded ones, by their digests."""
        self._modules = modules
        self.variables = Variables(recording, modules)
        self._cleanup = ExitStack()
        self._kept_alive: list[Any] = []
        size = sum(map(host_bytes, recording.operations()))
        self._free_host_memory = self._create("cuMemFreeHost", "cuMemAllocHost_v2", size or 1)
        self._start, self._end = self._event(timed=True), self._event(timed=True)
        boundary = self._boundary(recording)
        self._passes: list[list[tuple[Callable[..., int], list[Any]]]] = [
            [
                (driver.function(name), driver.widened(*arguments))
                for name, *arguments in self._schedule(steps, boundary)
            ]
            for steps in _passes_of(recording)
        ]
        self.was_queued_ahead = False
        """The device had not started when the last launch was made, so no gap is the host's."""

    def launch(self) -> None:
        for number, calls in enumerate(self._passes):
            if number:
                end_forward()
            for function, arguments in calls:
                if status := function(*arguments):
                    driver.check(getattr(function, "__name__", ""), status)
        self.was_queued_ahead = driver.try_call("cuEventQuery", self._start) == _NOT_READY

    def elapsed_ns(self) -> int:
        """Of the last launch, by CUDA's events, which do not depend on the tracer."""
        milliseconds = ctypes.c_float()
        driver.call("cuEventElapsedTime", byref(milliseconds), self._start, self._end)
        return max(round(milliseconds.value * 1e6), 0)

    def close(self) -> None:
        self._cleanup.close()

    def _schedule(self, steps: list[Step], boundary: list[_DriverCall]) -> list[_DriverCall]:
        streams = {0: DEFAULT_STREAM}
        last_of = {step.stream: index for index, step in enumerate(steps) if step.stream}
        awaited = {earlier for step in steps for earlier in step.after} | {*last_of.values()}
        ended = {index: self._event() for index in awaited}
        begun = self._start
        calls: list[_DriverCall] = [("cuEventRecord", self._start, DEFAULT_STREAM), *boundary]
        if boundary and last_of:
            calls.append(("cuEventRecord", begun := self._event(), DEFAULT_STREAM))
        for index, step in enumerate(steps):
            events = [ended[earlier] for earlier in step.after]
            if step.stream not in streams:
                streams[step.stream] = self._stream()
                events = events or [begun]
            stream = streams[step.stream]
            calls += [("cuStreamWaitEvent", stream, event, 0) for event in events]
            if isinstance(step.work, GraphLaunch):
                calls.append(("cuGraphLaunch", self._graph(step.work), stream))
            else:
                calls.append(self._call(step.work, stream))
            if index in ended:
                calls.append(("cuEventRecord", ended[index], stream))
        calls += [("cuStreamWaitEvent", DEFAULT_STREAM, ended[i], 0) for i in last_of.values()]
        return [*calls, *boundary, ("cuEventRecord", self._end, DEFAULT_STREAM)]

    def _boundary(self, recording: Recording) -> list[_DriverCall]:
        """The mark before and after the work, if CUPTI may not report all of that.

        The work itself decides, and not what the recording says of it.
        """
        has_memory_operations = any(
            isinstance(operation, MemoryOperations) for operation in recording.operations()
        )
        modules = (self._modules[file.sha256] for file in recording.modules)
        if not (has_memory_operations or any(it.launches_from_device for it in modules)):
            return []
        address = self._create("cuMemFree_v2", "cuMemAlloc_v2", BOUNDARY_BYTES)
        return [("cuMemsetD8Async", address, MARK_VALUE, BOUNDARY_BYTES, DEFAULT_STREAM)]

    def _call(self, operation: Operation, stream: int) -> _DriverCall:
        match operation := self.variables.relocated(operation):
            case KernelLaunch():
                return self._kernel(operation, stream)
            case DeviceCopy(destination, source) if source.count == 1:
                ends = destination.address, source.address
                return "cuMemcpyDtoDAsync_v2", *ends, source.width, stream
            case DeviceCopy(destination, source):
                copy = driver.RawCopy2d(
                    _side(source), _side(destination), source.width, source.count
                )
                return "cuMemcpy2DAsync_v2", byref(copy), stream
            case Upload(address, content):
                ctypes.memmove(buffer := self._host_memory(len(content)), content, len(content))
                return "cuMemcpyHtoDAsync_v2", address, buffer, len(content), stream
            case Download(region):
                buffer = self._host_memory(region.size)
                return "cuMemcpyDtoHAsync_v2", buffer, region.start, region.size, stream
            case Fill(rows, value, size) if rows.count == 1:
                return f"cuMemsetD{8 * size}Async", rows.address, value, rows.width // size, stream
            case Fill(rows, value, size):
                shape = rows.pitch, value, rows.width // size, rows.count
                return f"cuMemsetD2D{8 * size}Async", rows.address, *shape, stream
            case MemoryOperations(batch):
                raw = (driver.RawMemoryOperation * len(batch))(*map(_raw_operation, batch))
                return "cuStreamBatchMemOp_v2", stream, len(batch), raw, 0
        raise AssertionError(operation)

    def _kernel(self, launch: KernelLaunch, stream: int) -> _DriverCall:
        module = self._modules[launch.module].handle
        function = driver.fetch("cuModuleGetFunction", module, launch.name.encode())
        if launch.shared_bytes > driver.fetch("cuFuncGetAttribute", _MAX_DYNAMIC_SHARED, function):
            driver.call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, launch.shared_bytes)
        driver.call("cuFuncSetAttribute", function, _CARVEOUT, launch.carveout)
        if launch.cache_preference:
            driver.call("cuFuncSetCacheConfig", function, launch.cache_preference)
        # A GPU without clusters refuses this, and needs none.
        driver.try_call("cuFuncSetAttribute", function, _ANY_CLUSTER_SIZE, 1)
        # Sized by the driver's layout, so that it reads nothing of ours beyond the recorded bytes.
        layout = driver.parameter_layout(function)
        size = max([len(launch.parameters), *map(sum, layout)])
        packed = ctypes.create_string_buffer(launch.parameters, size + 1)
        values = (c_uint64 * len(layout))(*(ctypes.addressof(packed) + at for at, _ in layout))
        attributes = (driver.RawAttribute * len(launch.attributes))()
        for raw, attribute in zip(attributes, launch.attributes, strict=True):
            raw.number = attribute.number
            raw.value[: len(attribute.value)] = attribute.value
        shape = tuple(launch.grid), tuple(launch.block), launch.shared_bytes
        config = driver.RawLaunch(*shape, stream, attributes, len(attributes))
        self._kept_alive.append(packed)
        return "cuLaunchKernelEx", byref(config), function, values if layout else None, None

    def _graph(self, launch: GraphLaunch) -> int:
        """Built by capturing the same calls, each behind the nodes that it waits for."""
        stream, nodes = self._stream(), list[int]()
        calls = [self._call(node.operation, stream) for node in launch.nodes]
        driver.call("cuStreamBeginCapture_v2", stream, _RELAXED_CAPTURE)
        for node, call in zip(launch.nodes, calls, strict=True):
            after = (c_uint64 * len(node.after))(*(nodes[earlier] for earlier in node.after))
            waits = after if after else None, None, len(after), _SET_DEPENDENCIES
            driver.call("cuStreamUpdateCaptureDependencies_v2", stream, *waits)
            driver.call(*call)
            nodes.append(_last_captured(stream))
        driver.call("cuStreamEndCapture", stream, byref(graph := c_uint64()))
        self._cleanup.callback(driver.call, "cuGraphDestroy", graph.value)
        flags = driver.USE_NODE_PRIORITY if launch.uses_priorities else 0
        return self._create("cuGraphExecDestroy", "cuGraphInstantiateWithFlags", graph.value, flags)

    def _host_memory(self, size: int) -> int:
        self._free_host_memory += size
        return self._free_host_memory - size

    def _event(self, *, timed: bool = False) -> int:
        return self._create("cuEventDestroy_v2", "cuEventCreate", 0 if timed else _UNTIMED)

    def _stream(self) -> int:
        return self._create("cuStreamDestroy_v2", "cuStreamCreate", _NON_BLOCKING)

    def _create(self, destroy: str, create: str, *arguments: int) -> int:
        handle = driver.fetch(create, *arguments)
        self._cleanup.callback(driver.call, destroy, handle)
        return handle


def _passes_of(recording: Recording) -> list[list[Step]]:
    """Each begins after all of the last, so no step need wait for one of another."""
    steps, first = recording.steps, recording.forward_steps
    if first is None:
        return [steps]
    backward = [
        replace(step, after=[earlier - first for earlier in step.after if earlier >= first])
        for step in steps[first:]
    ]
    return [steps[:first], backward]


def _side(rows: Rows) -> driver.RawCopySide:
    return driver.RawCopySide(
        memory_type=driver.DEVICE_MEMORY, device=rows.address, pitch=rows.pitch
    )


def _raw_operation(operation: MemoryOperation) -> driver.RawMemoryOperation:
    if operation.kind == BARRIER:
        return driver.RawMemoryOperation(BARRIER, operation.flags)
    return driver.RawMemoryOperation(
        operation.kind, 0, operation.address, operation.value, operation.flags
    )


def _last_captured(stream: int) -> int:
    status, nodes, count = ctypes.c_int(), ctypes.POINTER(c_uint64)(), ctypes.c_size_t()
    edges = ctypes.c_void_p()
    results = byref(status), None, None, byref(nodes), byref(edges), byref(count)
    driver.call("cuStreamGetCaptureInfo_v3", stream, *results)
    if count.value != 1:
        raise driver.DriverError("A node of its graph does nothing.")
    return int(nodes[0])
