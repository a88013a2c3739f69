"""Stand-ins for CUDA's driver. They are C functions, so arguments cross as they really do."""

import ctypes
import inspect
import itertools
import mmap
import struct
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import numpy
import pytest
from cuda.bindings import driver as cuda

from solbench_repro.sandbox.shared import driver

STATUS = cuda.CUresult
PAGE, RESERVATION = 2 * 2**20, 32 * 2**20
UNSET = 0xCD


def read(address, kind=ctypes.c_uint64):
    return kind.from_address(address).value


def write(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


class StandInDriver:
    """A method's parameters are 64-bit words unless annotated. It returns None for success."""

    def __init__(self):
        self.faults = []
        self.failing = {}
        """The status that a function gives in place of its work."""

    @contextmanager
    def installed(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(driver, "function", cache(self.function))
            yield self
        if self.faults:
            raise self.faults[0]

    def implementation(self, name):
        method = getattr(self, name)
        given = inspect.signature(method).parameters.values()
        return method, [ctypes.c_uint64 if p.annotation is p.empty else p.annotation for p in given]

    def function(self, name):
        method, kinds = self.implementation(name)

        def call(*arguments):
            try:
                return int(self.failing.get(name) or method(*arguments) or 0)
            except Exception as fault:
                # It cannot pass through C.
                self.faults.append(fault)
                return STATUS.CUDA_ERROR_UNKNOWN

        callback = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(call)
        # Like a library's function, it converts no arguments.
        function = ctypes.cast(callback, ctypes.CFUNCTYPE(ctypes.c_int))
        function.__name__, function.callback = name, callback
        return function

    def cuGetErrorName(self, status, result):
        self.error_name = ctypes.create_string_buffer(STATUS(status).name.encode())
        write(result, ctypes.addressof(self.error_name))


@dataclass
class Work:
    kind: str
    facts: dict
    after: set = field(default_factory=set)
    """The indices of all the work that must end first, directly or not."""
    stream: int = 0


@dataclass
class Kernel:
    code: bytes
    name: str
    attributes: dict


@dataclass
class Graph:
    nodes: list = field(default_factory=list)
    """Each is its work, the function that does it, and the nodes that it waits for."""
    last: list = field(default_factory=list)


class _IpcHandle(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint64 * 8)]


class SimulatedGpu(StandInDriver):
    """It makes copies and fills, runs `own_scale`, and lists all work with what it waits for.

    Structures and constants are read through NVIDIA's own bindings, so they check ours.
    """

    def __init__(self, layouts):
        """`layouts` gives each kernel's parameters by its name, as offsets and sizes."""
        super().__init__()
        self.layouts, self.work, self.objects = layouts, [], {}
        self.reserved, self.mapped, self.accessible = {}, {}, set()
        self.taken, self.persisting_bytes, self.window_bytes, self.is_busy = set(), 0, 0, True
        self._handles, self._kernels = itertools.count(2**40), {}
        self.variables = {}
        """The first contents of every module's variables, by their names."""
        self._variables, self.graph_flags = {}, []
        self._ended, self._capturing, self._allocations = {0: set()}, {}, {}

    def owned(self):
        """The kinds of what has been created and not destroyed."""
        return {kind for kind, _ in self.objects.values()}

    def bytes_at(self, address, size):
        """An address outside the reserved ranges is the host's."""
        for start, backing in self.reserved.items():
            if start <= address < start + len(backing):
                ranges = self.accessible
                assert any(at <= address and address + size <= at + n for at, n in ranges), address
                return numpy.frombuffer(backing, numpy.uint8, size, address - start)
        return numpy.frombuffer((ctypes.c_ubyte * size).from_address(address), numpy.uint8)

    def _create(self, result, kind, value=None):
        write(result, handle := next(self._handles))
        self.objects[handle] = kind, value
        return handle

    def _get(self, handle, kind):
        assert self.objects[handle][0] == kind
        return self.objects[handle][1]

    def _destroy(self, handle, kind):
        self._get(handle, kind)
        del self.objects[handle]

    # The context

    def cuInit(self, flags):
        assert flags == 0

    def cuDevicePrimaryCtxRetain(self, result, device):
        self._create(result, "context")

    def cuCtxSetCurrent(self, context):
        self._get(context, "context")

    def cuCtxSynchronize(self):
        pass

    def cuCtxGetLimit(self, result, limit):
        assert limit == cuda.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
        write(result, self.persisting_bytes)

    def cuCtxSetLimit(self, limit, value):
        assert limit == cuda.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
        self.persisting_bytes = value

    def cuCtxResetPersistingL2Cache(self):
        pass

    # Memory

    def cuMemAddressReserve(self, result, size, alignment, hint, flags):
        is_free = hint % RESERVATION == 0 and hint not in self.taken
        write(result, start := hint if is_free else 2**33)
        self.reserved[start] = mmap.mmap(-1, size)

    def cuMemCreate(self, result, size, properties, flags):
        given = cuda.CUmemAllocationProp(properties)
        assert given.type == cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        assert given.location.type == cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        self._create(result, "physical memory", size)

    def cuMemRetainAllocationHandle(self, result, address):
        self._create(result, "physical memory", self.mapped[address])

    def cuMemRelease(self, memory):
        self._destroy(memory, "physical memory")

    def cuMemMap(self, start, size, offset, memory, flags):
        assert start % PAGE == size % PAGE == 0 and size == self._get(memory, "physical memory")
        assert any(at <= start and start + size <= at + len(it) for at, it in self.reserved.items())
        assert not any(at < start + size and start < at + n for at, n in self.mapped.items())
        self.mapped[start] = size

    def cuMemSetAccess(self, start, size, description, count):
        given = cuda.CUmemAccessDesc(description)
        assert given.location.type == cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        assert given.flags == cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        assert (self.mapped[start], count) == (size, 1)
        self.accessible.add((start, size))
        self.bytes_at(start, size)[:] = UNSET

    def cuMemUnmap(self, start, size):
        assert self.mapped.pop(start) == size
        self.accessible.discard((start, size))

    def cuMemAllocHost_v2(self, result, size):
        assert size
        write(result, address := ctypes.addressof(buffer := ctypes.create_string_buffer(size)))
        self.objects[address] = "host memory", buffer

    def cuMemFreeHost(self, address):
        self._destroy(address, "host memory")

    def cuMemAlloc_v2(self, result, size):
        write(result, address := ctypes.addressof(buffer := ctypes.create_string_buffer(size)))
        self._allocations[address] = buffer

    def cuMemFree_v2(self, address):
        del self._allocations[address]

    def cuMemcpyHtoD_v2(self, to, source, size):
        self.bytes_at(to, size)[:] = self.bytes_at(source, size)

    def cuMemcpyDtoH_v2(self, to, source, size):
        self.bytes_at(to, size)[:] = self.bytes_at(source, size)

    def cuIpcGetMemHandle(self, result, address):
        assert address in self._allocations
        ctypes.memmove(result, struct.pack("Q", address) * 8, 64)

    def cuIpcOpenMemHandle_v2(self, result, handle: _IpcHandle, flags):
        assert flags == cuda.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
        (address,) = set(handle.words)
        write(result, address)

    # Streams and events

    def cuStreamCreate(self, result, flags):
        # Any other would also wait for the default stream.
        assert flags == cuda.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._ended[self._create(result, "stream")] = set()

    def cuStreamDestroy_v2(self, stream):
        self._destroy(stream, "stream")

    def cuStreamGetAttribute(self, stream, number, result):
        assert number == cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        cuda.CUaccessPolicyWindow(result).num_bytes = self.window_bytes

    def cuEventCreate(self, result, flags):
        self._create(result, "event", flags != cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def cuEventDestroy_v2(self, event):
        self._destroy(event, "event")

    def cuEventRecord(self, event, stream):
        if self._get(event, "event"):
            self._submit(stream, "timestamp", event=event)
        self._ended[event] = set(self._ended[stream])

    def cuStreamWaitEvent(self, stream, event, flags):
        self._ended[stream] |= self._ended[event]

    def cuEventQuery(self, event):
        return STATUS.CUDA_ERROR_NOT_READY if self.is_busy else None

    def cuEventElapsedTime(self, result, start, end):
        """A microsecond for each piece of work between the two."""
        assert self._get(start, "event") and self._get(end, "event")
        count = len(self._ended[end]) - len(self._ended[start]) - 1
        write(result, count / 1000, ctypes.c_float)

    def _submit(self, stream, kind, run=lambda: None, **facts):
        if graph := self._capturing.get(stream):
            graph.nodes.append((Work(kind, facts), run, graph.last))
            graph.last = [len(graph.nodes) - 1]
        else:
            self.work.append(Work(kind, facts, set(self._ended[stream]), stream))
            self._ended[stream].add(len(self.work) - 1)
            run()

    # Copies and fills

    def _copy(self, stream, kind, to, source, width, height=1, to_pitch=0, source_pitch=0):
        def run():
            for row in range(height):
                content = self.bytes_at(source + row * source_pitch, width)
                self.bytes_at(to + row * to_pitch, width)[:] = content

        self._submit(stream, kind, run, size=width * height)

    def cuMemcpyDtoDAsync_v2(self, to, source, size, stream):
        self._copy(stream, "copy", to, source, size)

    def cuMemcpyHtoDAsync_v2(self, to, source, size, stream):
        self._copy(stream, "upload", to, source, size)

    def cuMemcpyDtoHAsync_v2(self, to, source, size, stream):
        pinned = [(at, it) for at, (kind, it) in self.objects.items() if kind == "host memory"]
        assert any(at <= to and to + size <= at + len(buffer) for at, buffer in pinned)
        self._copy(stream, "download", to, source, size)

    def cuMemcpy2DAsync_v2(self, description, stream):
        copy = cuda.CUDA_MEMCPY2D(description)
        assert copy.srcMemoryType == copy.dstMemoryType == cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE
        assert not (copy.srcXInBytes or copy.srcY or copy.dstXInBytes or copy.dstY)
        shape = copy.WidthInBytes, copy.Height, copy.dstPitch, copy.srcPitch
        self._copy(stream, "copy", int(copy.dstDevice), int(copy.srcDevice), *shape)

    def _fill(self, stream, element_bytes, address, value, count, pitch=0, height=1):
        def run():
            for row in range(height):
                content = self.bytes_at(address + row * pitch, count * element_bytes)
                content.view(f"u{element_bytes}")[:] = value

        self._submit(stream, "fill", run, size=element_bytes * count * height)

    def cuMemsetD8_v2(self, address, value, count):
        self.bytes_at(address, count)[:] = value

    def cuMemsetD8Async(self, address, value, count, stream):
        self._fill(stream, 1, address, value, count)

    def cuMemsetD16Async(self, address, value, count, stream):
        self._fill(stream, 2, address, value, count)

    def cuMemsetD32Async(self, address, value, count, stream):
        self._fill(stream, 4, address, value, count)

    def cuMemsetD2D8Async(self, address, pitch, value, count, height, stream):
        self._fill(stream, 1, address, value, count, pitch, height)

    def cuMemsetD2D32Async(self, address, pitch, value, count, height, stream):
        self._fill(stream, 4, address, value, count, pitch, height)

    def cuStreamBatchMemOp_v2(self, stream, count, batch, flags):
        assert 0 < count < 256 and flags == 0
        operations = []
        for index in range(count):
            given = cuda.CUstreamBatchMemOpParams(batch + 48 * index)
            name = given.operation.name.removeprefix("CU_STREAM_MEM_OP_")
            word = given.writeValue if "WRITE" in name else given.waitValue
            value = int(word.value64 if name.endswith("64") else word.value)
            fields = int(word.address), value, word.flags
            operations.append(
                (name, *([given.memoryBarrier.flags] if name == "BARRIER" else fields))
            )

        def run():
            for name, *fields in operations:
                if "WRITE" in name:
                    size = int(name[-2:]) // 8
                    self.bytes_at(fields[0], size).view(f"u{size}")[:] = fields[1]

        self._submit(stream, "memory operations", run, operations=operations)

    # Kernels

    def cuModuleLoadData(self, result, image):
        if ctypes.string_at(image, 4) != b"\x7fELF":
            return STATUS.CUDA_ERROR_INVALID_IMAGE
        # It ends with the later of its two tables of headers.
        header = struct.unpack_from("<32xQQ6xHHHH", ctypes.string_at(image, 64))
        programs, sections, program_size, program_count, section_size, section_count = header
        ends = programs + program_size * program_count, sections + section_size * section_count
        self._create(result, "module", ctypes.string_at(image, max(ends)))
        return None

    def cuModuleGetFunction(self, result, module, name: ctypes.c_char_p):
        code, kinds = self._get(module, "module"), cuda.CUfunction_attribute
        if b".text.%s\0" % name not in code:
            return STATUS.CUDA_ERROR_NOT_FOUND
        if (module, name) not in self._kernels:
            limits = {kinds.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: 48 * 2**10}
            kernel = Kernel(code, name.decode(), limits)
            self._kernels[module, name] = self._create(result, "kernel", kernel)
        write(result, self._kernels[module, name])
        return None

    def cuModuleGetGlobal_v2(self, result, size, module, name: ctypes.c_char_p):
        self._get(module, "module")
        if (content := self.variables.get(name.decode())) is None:
            return STATUS.CUDA_ERROR_NOT_FOUND
        buffer = ctypes.create_string_buffer(content, len(content))
        write(result, ctypes.addressof(self._variables.setdefault((module, name), buffer)))
        write(size, len(content))
        return None

    def cuFuncSetCacheConfig(self, kernel, preference):
        self._get(kernel, "kernel").attributes["cache"] = cuda.CUfunc_cache(preference)

    def cuFuncGetAttribute(self, result, number, kernel):
        write(result, self._get(kernel, "kernel").attributes[number], ctypes.c_int)

    def cuFuncSetAttribute(self, kernel, number, value: ctypes.c_int):
        self._get(kernel, "kernel").attributes[cuda.CUfunction_attribute(number)] = value

    def cuFuncGetParamInfo(self, kernel, index, offset, size):
        layout = self.layouts[self._get(kernel, "kernel").name]
        if index >= len(layout):
            return STATUS.CUDA_ERROR_INVALID_VALUE
        write(offset, layout[index][0])
        write(size, layout[index][1])
        return None

    def cuLaunchKernelEx(self, description, handle, pointers, extra):
        config, kernel = cuda.CUlaunchConfig(description), self._get(handle, "kernel")
        limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        assert config.sharedMemBytes <= kernel.attributes[limit] and not extra
        values = [
            ctypes.string_at(read(pointers + 8 * index), size)
            for index, (_, size) in enumerate(self.layouts[kernel.name])
        ]
        # The bindings do not follow this pointer. Each attribute is 8 bytes and a value of 64.
        listed = [read(description + 40) + 72 * index for index in range(config.numAttrs)]
        attributes = {
            cuda.CUlaunchAttribute(at).id.name: ctypes.string_at(at + 8, 64).rstrip(b"\0")
            for at in listed
        }

        def run():
            if kernel.name == "own_scale":
                x, y, factor, n = struct.unpack("QQfi", b"".join(values))
                self.bytes_at(y, 4 * n).view("f4")[:] = factor * self.bytes_at(x, 4 * n).view("f4")

        self._submit(
            int(config.hStream),
            "kernel",
            run,
            kernel=kernel,
            grid=(config.gridDimX, config.gridDimY, config.gridDimZ),
            block=(config.blockDimX, config.blockDimY, config.blockDimZ),
            shared_bytes=config.sharedMemBytes,
            values=values,
            attributes=attributes,
        )

    # Graphs

    def cuStreamBeginCapture_v2(self, stream, mode):
        assert stream and mode == cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._capturing[stream] = Graph()

    def cuStreamUpdateCaptureDependencies_v2(self, stream, nodes, edges, count, flags):
        kinds = cuda.CUstreamUpdateCaptureDependencies_flags
        assert flags == kinds.CU_STREAM_SET_CAPTURE_DEPENDENCIES and not edges
        self._capturing[stream].last = [read(nodes + 8 * index) - 1 for index in range(count)]

    def cuStreamGetCaptureInfo_v3(self, stream, status, number, graph, nodes, edges, count):
        last = self._capturing[stream].last
        # A node's handle is its index plus one.
        self._last_nodes = (ctypes.c_uint64 * len(last))(*(index + 1 for index in last))
        write(nodes, ctypes.addressof(self._last_nodes))
        write(count, len(last))

    def cuStreamEndCapture(self, stream, result):
        self._create(result, "graph", self._capturing.pop(stream))

    def cuGraphDestroy(self, graph):
        self._destroy(graph, "graph")

    def cuGraphInstantiateWithFlags(self, result, graph, flags):
        self.graph_flags.append(cuda.CUgraphInstantiate_flags(flags).name if flags else None)
        self._create(result, "executable graph", self._get(graph, "graph"))

    def cuGraphExecDestroy(self, executable):
        self._destroy(executable, "executable graph")

    def cuGraphLaunch(self, executable, stream):
        first, before = len(self.work), set(self._ended[stream])
        for work, run, waits in self._get(executable, "executable graph").nodes:
            earlier = [{first + index} | self.work[first + index].after for index in waits]
            self.work.append(Work(work.kind, work.facts, before.union(*earlier), stream))
            run()
        self._ended[stream] |= set(range(first, len(self.work)))
