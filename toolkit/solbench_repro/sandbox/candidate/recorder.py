"""Recording what one call asks of the GPU, through CUPTI's callbacks on the driver.

They see every launch, also those of libraries and of the runtime. Nothing here is trusted: whatever
a recording holds, the replayer times exactly the work that gave the checked answers.
"""

import ctypes
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import Structure, byref, c_char_p, c_int, c_uint, c_uint64, c_void_p

from cupti import cupti

from ..shared import driver
from ..shared.cupti_gaps import GRAPH_LAUNCH, untraced_work_seen
from ..shared.cupti_records import cupti_library
from ..shared.passes import on_end_of_forward
from ..wire import recording
from ..wire.recording import (
    CodeFile,
    Fill,
    GraphLaunch,
    MemoryOperations,
    Omission,
    Operation,
    Recording,
    Region,
    Rows,
    Step,
)
from .footprint import Footprint, read_variables
from .modules import LoadedModules, NotRecordable
from .operations import (
    Findings,
    RawKernelNode,
    batch_at,
    read_copy,
    read_copy_by_rows,
    read_graph,
    read_kernel,
    read_memory_operations,
    stream_attributes,
    words_at,
)
from .stream_order import LEGACY_STREAM, StreamOrder

_DRIVER_DOMAIN, _RESOURCE_DOMAIN, _MODULE_LOADED = 1, 3, 6
_LEGACY_HANDLE, _PER_THREAD_STREAM = 1, 2
_NON_BLOCKING = 1
_DEVICE_LAUNCH = 4
_MEMORY_OPERATIONS = {
    "cuStreamWaitValue32": recording.WAIT_32,
    "cuStreamWriteValue32": recording.WRITE_32,
    "cuStreamWaitValue64": recording.WAIT_64,
    "cuStreamWriteValue64": recording.WRITE_64,
}
# These prepare what a later call launches, so their callbacks are enabled from the start.
_SETUP_CALLS = re.compile(
    r"cuModuleLoad\w*|cuModuleGetFunction|cuLibraryGetModule|cuKernelGetFunction"
    r"|cuLibraryLoad\w*|cuLibraryGetKernel|cu(Func|Kernel|Ctx)SetCacheConfig"
    r"|cuGraphInstantiate\w*|cuGraphExec(Update|\w*Node)\w*|cuGraphNodeSetEnabled"
)
# These make what cannot be read later, and no steady call repeats them.
_ONE_TIME_CALLS = re.compile(r"cu(ModuleLoad|LibraryLoad|GraphInstantiate)\w*")
# The timer must know of these before it times a call, which is before any is recorded.
_MEMORY_CALLS = re.compile(r"cuStream(WaitValue|WriteValue|BatchMemOp)\w*")
_WORK_CALLS = re.compile(
    r"cu(Launch|Memcpy|Memset|GraphLaunch|MemPrefetch)\w*|cuEvent(Record|Synchronize|Query)\w*"
    r"|cuStream(Wait|Write|Batch|AddCallback|Synchronize|Query)\w*|cuCtxSynchronize\w*"
)
_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint, c_void_p)


class _RawCallback(Structure):
    _fields_ = [
        ("is_exit", c_int),
        ("name", c_char_p),
        ("arguments", c_uint64),
        ("status", ctypes.POINTER(c_int)),
        ("unused", c_uint64 * 3),
        # CUPTI's correlationData, which lasts from a call's entry to its exit. A thread-local
        # value does not, on a thread that Python did not start.
        ("modules_at_entry", ctypes.POINTER(c_uint64)),
    ]


class _RawLaunchArguments(Structure):
    _fields_ = [
        *RawKernelNode._fields_[:4],
        *((name, c_uint64) for name in ("stream", "values", "extra")),
    ]


class CallRecorder:
    def __init__(self) -> None:
        """Before CUDA starts, since a module's code is seen only as it is loaded."""
        self._library = cupti_library()
        self._callback, self._subscriber = _Callback(self._on_callback), c_void_p()
        self._thread = threading.local()
        self._modules = LoadedModules()
        self._graphs: dict[int, tuple[GraphLaunch, Findings] | NotRecordable] = {}
        self._graph_flags: dict[int, int] = {}
        self._is_recording = False
        self._begin_call()
        subscribe = self._library.cuptiSubscribe
        cupti.check_status(subscribe(byref(self._subscriber), self._callback, None))
        self._enable(True, _RESOURCE_DOMAIN, _MODULE_LOADED)
        self.pause(False)

    def pause(self, is_paused: bool) -> None:
        """For timed calls, whose gaps a callback would widen."""
        self._enable_calls(not is_paused, _SETUP_CALLS)
        self._enable_calls(not is_paused, _MEMORY_CALLS)
        self._enable_calls(True, _ONE_TIME_CALLS)

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._begin_call()
        self._is_recording = True
        self._enable_calls(True, _WORK_CALLS)
        try:
            with on_end_of_forward(self._note_forward):
                yield
        finally:
            self._enable_calls(False, _WORK_CALLS)
            self._enable_calls(True, _MEMORY_CALLS)
            self._is_recording = False

    def finish(
        self, arguments: Region, outputs: list[Region], harness: list[int], persisting_bytes: int
    ) -> Recording:
        if self._refusal:
            raise self._refusal
        works = (work for step in self._steps for work in recording.operations_of(step.work))
        used = {work.module for work in works if isinstance(work, recording.KernelLaunch)}
        has_device_graphs = any(flags & _DEVICE_LAUNCH for flags in self._graph_flags.values())
        if has_device_graphs and any(GRAPH_LAUNCH in self.code(digest) for digest in used):
            raise NotRecordable("It launches a graph from the device, by a handle of its process.")
        variables = [it for it in read_variables(self._findings) if it.module in used]
        contents = [variable.region for variable in variables if variable.is_set]
        memory, state = self._footprint.resolve(arguments, outputs, harness, contents)
        try:
            return Recording(
                steps=self._steps,
                modules=[CodeFile(digest, len(self.code(digest))) for digest in sorted(used)],
                memory=memory,
                state=state,
                arguments=arguments,
                outputs=[output.start for output in outputs],
                persisting_bytes=persisting_bytes,
                variables=variables,
                omissions=sorted(self._findings.omissions),
                forward_steps=self._forward_steps,
            )
        except ValueError as error:
            raise NotRecordable(f"Its recording is refused: {error}.") from None

    def code(self, sha256: str) -> bytes:
        return self._modules.used[sha256].code

    def _begin_call(self) -> None:
        self._steps: list[Step] = []
        self._forward_steps: int | None = None
        self._order = StreamOrder(_is_blocking)
        self._footprint = Footprint()
        self._findings = Findings(self._modules)
        self._refusal: NotRecordable | None = None

    def _note_forward(self) -> None:
        """A replay awaits the forward pass as a timed call does, so nothing need be launched."""
        self._forward_steps = len(self._steps)

    def _enable_calls(self, is_wanted: bool, names: re.Pattern[str]) -> None:
        for name, number in cupti.driver_api_trace_cbid.__members__.items():
            if names.fullmatch(name):
                self._enable(is_wanted, _DRIVER_DOMAIN, int(number))

    def _enable(self, is_wanted: bool, domain: int, number: int) -> None:
        enable = self._library.cuptiEnableCallback
        cupti.check_status(enable(int(is_wanted), self._subscriber, domain, number))

    def _on_callback(self, user_data: int, domain: int, number: int, data: int) -> None:
        if domain == _RESOURCE_DOMAIN:
            _, size, code = words_at(words_at(data, 3)[2], 3)
            if self._modules.add(ctypes.string_at(code, size)).launches_from_device:
                untraced_work_seen.set()
            return
        if getattr(self._thread, "is_inside", False):
            return
        call = _RawCallback.from_address(data)
        if not call.is_exit:
            call.modules_at_entry[0] = len(self._modules.all)
        elif not call.status[0]:
            self._thread.is_inside = True
            try:
                self._on_success(call)
            except Exception as error:
                self._refusal = self._refusal or _as_refusal(error)
            finally:
                self._thread.is_inside = False

    def _on_success(self, call: _RawCallback) -> None:
        full_name, arguments = call.name.decode(), call.arguments
        name = re.sub(r"(_v\d)?(_pt[sd][zs])?$", "", full_name)
        default = _PER_THREAD_STREAM if full_name.endswith(("_ptsz", "_ptds")) else LEGACY_STREAM

        def stream(handle: int) -> int:
            return LEGACY_STREAM if handle == _LEGACY_HANDLE else handle or default

        if is_memory_call := _MEMORY_CALLS.fullmatch(name):
            untraced_work_seen.set()
        if _SETUP_CALLS.fullmatch(name):
            self._on_setup(name, arguments, call.modules_at_entry[0])
        elif self._refusal or not self._is_recording:
            return
        elif is_memory_call or name.startswith(("cuLaunch", "cuMem", "cuGraph")):
            work, handle = self._read_work(name, arguments, stream)
            self._add(work, stream(handle))
            # Of the copies that name no stream, only those within the device return at once.
            if "Async" not in name and isinstance(work, recording.Upload | recording.Download):
                self._order.host_awaited_stream(stream(handle))
        else:
            self._on_ordering(name, arguments, stream)

    def _on_setup(self, name: str, arguments: int, modules_at_entry: int) -> None:
        modules, (first, second) = self._modules, words_at(arguments, 2)
        loaded = modules.all[-1] if len(modules.all) > modules_at_entry else None
        if name.startswith("cuGraph"):
            self._on_graph(name, arguments)
        elif name == "cuCtxSetCacheConfig":
            modules.prefer_cache(0, first % 2**32)
        elif name.endswith("CacheConfig"):
            modules.prefer_cache(first, second % 2**32)
        elif name.startswith("cuLibraryLoad"):
            modules.add_library(words_at(first, 1)[0], loaded)
        elif name == "cuLibraryGetKernel":
            modules.add_kernel(words_at(first, 1)[0], second, loaded)
        elif loaded:
            (handle,) = words_at(first, 1)
            if name.endswith("GetFunction"):
                handle = driver.fetch("cuFuncGetModule", handle)
            modules.by_handle[handle] = loaded

    def _on_graph(self, name: str, arguments: int) -> None:
        executable, graph = words_at(arguments, 2)
        if is_new := name.startswith("cuGraphInstantiate"):
            (executable,) = words_at(executable, 1)
            # cuGraphExecGetFlags leaves out the one for priorities.
            flags = words_at(arguments, 3)[2] if "With" in name else 0
            self._graph_flags[executable] = words_at(flags, 1)[0] if "Params" in name else flags
        try:
            if not (is_new or name == "cuGraphExecUpdate"):
                raise NotRecordable(f"It changes a graph with {name}.")
            nodes = read_graph(graph, findings := Findings(self._modules))
            if Omission.UNTRACED_WORK in findings.omissions:
                untraced_work_seen.set()
            uses_priorities = self._graph_flags.get(executable, 0) & driver.USE_NODE_PRIORITY
            self._graphs[executable] = GraphLaunch(nodes, bool(uses_priorities)), findings
        except Exception as error:
            self._graphs[executable] = _as_refusal(error)

    def _on_ordering(self, name: str, arguments: int, stream: Callable[[int], int]) -> None:
        match name:
            case "cuEventRecord" | "cuEventRecordWithFlags":
                event, handle = words_at(arguments, 2)
                self._order.record_event(event, stream(handle))
            case "cuStreamWaitEvent":
                handle, event = words_at(arguments, 2)
                self._order.wait_for_event(stream(handle), event)
            case "cuEventSynchronize" | "cuEventQuery":
                self._order.host_awaited_event(*words_at(arguments, 1))
            case "cuStreamSynchronize" | "cuStreamQuery":
                self._order.host_awaited_stream(stream(*words_at(arguments, 1)))
            case "cuCtxSynchronize":
                self._order.host_awaited_device()
            case _:
                raise NotRecordable(f"It calls {name}.")

    def _read_work(
        self, name: str, arguments: int, stream: Callable[[int], int]
    ) -> tuple[Operation | GraphLaunch | None, int]:
        """Also returns the handle of its stream."""
        is_async = name.endswith("Async")
        if name in ("cuLaunchKernel", "cuLaunchCooperativeKernel", "cuLaunchKernelEx"):
            launch, handle, attributes = _read_launch(name, arguments)
            inherited = stream_attributes(stream(handle), self._findings)
            return read_kernel(launch, [*inherited, *attributes], self._findings), handle
        if name == "cuGraphLaunch":
            executable, handle = words_at(arguments, 2)
            return self._graph(executable, stream(handle)), handle
        if _MEMORY_CALLS.fullmatch(name):
            batch, handle = _read_batch(name, arguments)
            return read_memory_operations(batch, self._findings) if batch else None, handle
        if re.fullmatch("cuMemcpy(DtoD|HtoD|DtoH)?(Async)?", name):
            destination, source, size, *handles = words_at(arguments, 3 + is_async)
            copy = read_copy(Rows(destination, size), Rows(source, size)) if size else None
            return copy, sum(handles)
        if re.fullmatch("cuMemcpy2D(Unaligned|Async)?", name):
            shape, *handles = words_at(arguments, 1 + is_async)
            return read_copy_by_rows(driver.RawCopy2d.from_address(shape)), sum(handles)
        if fill := re.fullmatch(r"cuMemset(D2)?D(\d+)(Async)?", name):
            return _read_fill(arguments, int(fill[2]) // 8, bool(fill[1]), is_async)
        raise NotRecordable(f"It calls {name}.")

    def _graph(self, executable: int, stream: int) -> GraphLaunch | None:
        known = self._graphs.get(executable, NotRecordable("It launches an unknown graph."))
        if isinstance(known, NotRecordable):
            raise known
        graph, findings = known
        self._findings.omissions |= findings.omissions
        self._findings.variables |= findings.variables
        priority = driver.RawAttribute(recording.PRIORITY)
        self._findings.ask("cuStreamGetAttribute", stream, priority.number, priority.value)
        if any(priority.value[:4]) and not graph.uses_priorities:
            self._findings.omissions.add(Omission.LAUNCH_SETTING)
        return graph if graph.nodes else None

    def _add(self, work: Operation | GraphLaunch | None, stream: int) -> None:
        # What is captured into a graph does not run now.
        if work is None or (stream and _query("cuStreamIsCapturing", stream)):
            return
        if len(self._steps) == recording.MAX_OPERATIONS:
            raise NotRecordable(f"It makes over {recording.MAX_OPERATIONS:,} launches.")
        for operation in recording.operations_of(work):
            self._footprint.note(operation)
        # A replay finds the words as the call left them, so a wait alone may order nothing there.
        batch = work.batch if isinstance(work, MemoryOperations) else []
        for item in batch:
            if item.kind in (recording.WAIT_32, recording.WAIT_64):
                self._order.wait_for_event(stream, (item.address, item.value))
        self._steps.append(Step(work, *self._order.add_step(stream)))
        for item in batch:
            if item.kind in (recording.WRITE_32, recording.WRITE_64):
                self._order.record_event((item.address, item.value), stream)


def _read_launch(name: str, arguments: int) -> tuple[RawKernelNode, int, list[driver.RawAttribute]]:
    if name == "cuLaunchKernelEx":
        address, function, values, extra = words_at(arguments, 4)
        config = driver.RawLaunch.from_address(address)
        shape = config.grid, config.block, config.shared_bytes
        attributes = [config.attributes[index] for index in range(config.attribute_count)]
        return RawKernelNode(function, *shape, values, extra), config.stream, attributes
    given = _RawLaunchArguments.from_address(arguments)
    launch = RawKernelNode(
        given.function, given.grid, given.block, given.shared_bytes, given.values
    )
    if name == "cuLaunchKernel":
        launch.extra = given.extra
        return launch, given.stream, []
    cooperative = driver.RawAttribute(recording.COOPERATIVE)
    cooperative.value[0] = 1
    return launch, given.stream, [cooperative]


def _read_batch(name: str, arguments: int) -> tuple[list[driver.RawMemoryOperation], int]:
    stream, second, third = words_at(arguments, 3)
    if name not in _MEMORY_OPERATIONS:
        return batch_at(third, second % 2**32), stream
    # The flags follow the value, and so share a word with one of 32 bits.
    flags = c_uint.from_address(arguments + (20 if name.endswith("32") else 24)).value
    return [driver.RawMemoryOperation(_MEMORY_OPERATIONS[name], 0, second, third, flags)], stream


def _read_fill(
    arguments: int, element_bytes: int, has_rows: bool, is_async: bool
) -> tuple[Fill | None, int]:
    if has_rows:
        address, pitch, value, count, height, *handles = words_at(arguments, 5 + is_async)
    else:
        (address, value, count, *handles), pitch, height = words_at(arguments, 3 + is_async), 0, 1
    if not count * height:
        return None, 0
    rows = Rows(address, count * element_bytes, height, pitch)
    return Fill(rows, value % 256**element_bytes, element_bytes), sum(handles)


def _is_blocking(stream: int) -> bool:
    return not _query("cuStreamGetFlags", stream) & _NON_BLOCKING


def _query(name: str, stream: int) -> int:
    driver.call(name, stream, byref(result := c_uint()))
    return result.value


def _as_refusal(error: Exception) -> NotRecordable:
    """An exception must not leave a callback, and the solution's call must go on."""
    if isinstance(error, NotRecordable):
        return error
    return NotRecordable(f"The recorder could not read its work: {error!r:.200}")
