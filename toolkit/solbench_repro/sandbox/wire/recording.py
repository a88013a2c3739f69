"""One call's device work, as a candidate describes it. It is untrusted, so all of it is bounded.

The operations are a closed set. None names host memory or host code: what a call uploads is in
the recording by value, and what it downloads is thrown away.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from .messages import require_naturals

MAX_OPERATIONS = 10_000
MAX_STREAMS = 64
MAX_MODULES = 256
MAX_REGIONS = 4096
MAX_VARIABLES = 4096
MAX_BATCH = 255
"""Of memory operations, as CUDA allows."""
MAX_PARAMETER_BYTES = 32 * 2**10
MAX_TRANSFER_BYTES = 16 * 2**20
"""Uploads and downloads together."""
MAX_CODE_BYTES = 2**30
MAX_STATE_BYTES = 4 * 2**30
ADDRESS_END = 2**47
MAX_TABLE_BYTES = 64 * 2**10
"""Only so much is searched for pointers. Tables of them, as batched products take, are small."""

ACCESS_POLICY_WINDOW, COOPERATIVE, CLUSTER, CLUSTER_POLICY, PROGRAMMATIC_ORDER = 1, 2, 4, 5, 6
PRIORITY, SYNC_DOMAIN_MAP, SYNC_DOMAIN, PREFERRED_CLUSTER, CARVEOUT = 8, 9, 10, 11, 14
ATTRIBUTE_BYTES = {
    ACCESS_POLICY_WINDOW: 28,
    COOPERATIVE: 4,
    CLUSTER: 12,
    CLUSTER_POLICY: 4,
    PROGRAMMATIC_ORDER: 4,
    PRIORITY: 4,
    SYNC_DOMAIN_MAP: 2,
    SYNC_DOMAIN: 4,
    PREFERRED_CLUSTER: 12,
    CARVEOUT: 4,
}
"""The launch attributes that are replayed, by CUDA's numbers, with the sizes of their values."""

WAIT_32, WRITE_32, WAIT_64, WRITE_64, BARRIER = 1, 2, 4, 5, 6
_VALUE_BYTES = {WAIT_32: 4, WRITE_32: 4, WAIT_64: 8, WRITE_64: 8, BARRIER: 0}
"""The memory operations that are replayed, by CUDA's numbers."""


class Omission(StrEnum):
    """What a recording left out. Its replay may be slower for it, and so can accuse nobody."""

    LAUNCH_SETTING = "launch_setting"
    """One of a launch, its stream or its function, that is not replayed or could not be read."""
    GRAPH_EDGE = "graph_edge"
    """A node may start earlier in the solution's graph than in the replay."""
    MODULE = "module"
    """Several modules define a kernel, and the one that ran is not known."""
    VARIABLE = "variable"
    """A module's global variable could not be read, or has several instances."""
    UNTRACED_WORK = "untraced_work"
    """CUPTI does not report all of its work, so its replay is timed by marks around that."""


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


@dataclass(frozen=True, order=True)
class Region:
    """Of device memory, at the address that it had in the candidate."""

    start: int
    size: int

    def __post_init__(self) -> None:
        _require(0 < self.start <= self.end <= ADDRESS_END, "an address is impossible")

    @property
    def end(self) -> int:
        return self.start + self.size

    def holds(self, other: "Region") -> bool:
        return self.start <= other.start and other.end <= self.end

    def overlaps(self, other: "Region") -> bool:
        return self.start < other.end and other.start < self.end


def merged(regions: list[Region], alignment: int = 1) -> list[Region]:
    """Rounded outwards, in order, and joined where they touch."""
    joined: list[Region] = []
    for region in sorted(regions):
        start, end = region.start - region.start % alignment, region.end + -region.end % alignment
        if joined and start <= joined[-1].end:
            start, end = joined[-1].start, max(end, joined.pop().end)
        joined.append(Region(start, end - start))
    return joined


def without(regions: list[Region], holes: list[Region]) -> list[Region]:
    """The parts of them that lie in no hole."""
    parts, holes = [], merged(holes)
    for region in merged(regions):
        start = region.start
        for hole in filter(region.overlaps, holes):
            parts.append((start, hole.start))
            start = hole.end
        parts.append((start, region.end))
    return [Region(start, end - start) for start, end in parts if start < end]


@dataclass(frozen=True)
class Rows:
    """What a copy or a fill covers. Nearly always, that is one row."""

    address: int
    width: int
    count: int = 1
    pitch: int = 0

    def __post_init__(self) -> None:
        require_naturals(self.address, self.width, self.pitch)
        _require(self.count > 0, "a copy or a fill has no rows")

    @property
    def region(self) -> Region:
        return Region(self.address, (self.count - 1) * self.pitch + self.width)


@dataclass(frozen=True)
class LaunchAttribute:
    number: int
    value: bytes

    def __post_init__(self) -> None:
        fits = ATTRIBUTE_BYTES.get(self.number) == len(self.value)
        _require(fits, f"launch attribute {self.number} is not replayed")


@dataclass(frozen=True)
class KernelLaunch:
    module: str
    """Its code's SHA-256."""
    name: str
    grid: list[int]
    block: list[int]
    shared_bytes: int
    parameters: bytes
    attributes: list[LaunchAttribute]
    carveout: int = -1
    """The function's own preference for shared memory, in percent. -1 is none."""
    cache_preference: int = 0
    """The same in its older form, a CUfunc_cache."""

    def __post_init__(self) -> None:
        numbers = (*self.grid, *self.block, self.shared_bytes)
        is_shaped = len(self.grid) == len(self.block) == 3 and -1 <= self.carveout <= 100
        _require(is_shaped and all(0 <= n < 2**31 for n in numbers), "a launch is impossible")
        _require(0 <= self.cache_preference <= 3, "a cache preference is impossible")
        _require(len(self.parameters) <= MAX_PARAMETER_BYTES, "a launch has too many arguments")
        _require(len(self.attributes) <= len(ATTRIBUTE_BYTES), "a launch has too many attributes")
        _require(self.name.isascii() and self.name.isprintable(), "a kernel's name is impossible")


@dataclass(frozen=True)
class DeviceCopy:
    destination: Rows
    source: Rows

    def __post_init__(self) -> None:
        shapes = {(rows.width, rows.count) for rows in (self.destination, self.source)}
        _require(len(shapes) == 1, "a copy's two sides differ")


@dataclass(frozen=True)
class Upload:
    address: int
    content: bytes


@dataclass(frozen=True)
class Download:
    region: Region


@dataclass(frozen=True)
class Fill:
    rows: Rows
    value: int
    element_bytes: int

    def __post_init__(self) -> None:
        fits = self.element_bytes in (1, 2, 4) and 0 <= self.value < 256**self.element_bytes
        _require(fits and self.rows.width % self.element_bytes == 0, "a fill is impossible")


@dataclass(frozen=True)
class MemoryOperation:
    """A stream writes a word, waits for one, or orders its accesses."""

    kind: int
    address: int
    value: int
    flags: int

    def __post_init__(self) -> None:
        _require(self.kind in _VALUE_BYTES, f"memory operation {self.kind} is not replayed")
        size = _VALUE_BYTES[self.kind]
        is_placed = self.address % size == 0 if size else self.address == 0
        # Higher flags concern the writes of other devices.
        fits = 0 <= self.value < 256**size and 0 <= self.flags <= 3
        _require(is_placed and fits, "a memory operation is impossible")

    @property
    def region(self) -> Region | None:
        return None if self.kind == BARRIER else Region(self.address, _VALUE_BYTES[self.kind])


@dataclass(frozen=True)
class MemoryOperations:
    batch: list[MemoryOperation]

    def __post_init__(self) -> None:
        _require(0 < len(self.batch) <= MAX_BATCH, "a batch of memory operations is impossible")


Operation = KernelLaunch | DeviceCopy | Upload | Download | Fill | MemoryOperations


@dataclass(frozen=True)
class GraphNode:
    operation: Operation
    after: list[int]
    """Earlier nodes of its graph."""


@dataclass(frozen=True)
class GraphLaunch:
    nodes: list[GraphNode]
    uses_priorities: bool = False
    """Its nodes' own, in place of its stream's."""

    def __post_init__(self) -> None:
        _require(_point_back([node.after for node in self.nodes]), "a graph has a cycle")


@dataclass(frozen=True)
class Step:
    work: Operation | GraphLaunch
    stream: int
    after: list[int]
    """Earlier steps of other streams, which it waits for."""


@dataclass(frozen=True)
class CodeFile:
    sha256: str
    size: int

    def __post_init__(self) -> None:
        _require(bool(re.fullmatch("[0-9a-f]{64}", self.sha256)), "a digest is impossible")
        require_naturals(self.size)


@dataclass(frozen=True)
class Variable:
    """A module's `__device__` or `__constant__` one, which has another address in the replayer."""

    module: str
    name: str
    region: Region
    is_set: bool
    """It has changed since its module was loaded, and the state holds its contents."""


@dataclass(frozen=True)
class Recording:
    steps: list[Step]
    modules: list[CodeFile]
    memory: list[Region]
    """All that the call may touch. It begins as zeros."""
    state: list[Region]
    """The parts whose contents the call needs, other than its arguments."""
    arguments: Region
    """With any room after them that is the harness's, which a replay uses as a guard band."""
    outputs: list[int]
    """Their addresses. Their layouts are those that the recorded call returned."""
    persisting_bytes: int = 0
    """The part of L2 that the solution set aside."""
    variables: list[Variable] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    forward_steps: int | None = None
    """How many of the steps are the forward pass, where the backward pass is timed apart."""

    def __post_init__(self) -> None:
        operations = list(self.operations())
        moved = sum(map(host_bytes, operations))
        count = sum(len(it.batch) if isinstance(it, MemoryOperations) else 1 for it in operations)
        for amount, limit, what in (
            (max(count, len(self.steps)), MAX_OPERATIONS, "operations"),
            (1 + max((step.stream for step in self.steps), default=0), MAX_STREAMS, "streams"),
            (len(self.modules), MAX_MODULES, "modules"),
            (len(self.memory) + len(self.state), MAX_REGIONS, "regions of memory"),
            (len(self.variables), MAX_VARIABLES, "global variables"),
            (moved, MAX_TRANSFER_BYTES, "bytes to and from the host"),
            (sum(module.size for module in self.modules), MAX_CODE_BYTES, "bytes of code"),
            (sum(region.size for region in self.state), MAX_STATE_BYTES, "bytes of state"),
        ):
            _require(amount <= limit, f"it has {amount:,} {what}, and the limit is {limit:,}")
        require_naturals(self.persisting_bytes, *self.outputs, *(s.stream for s in self.steps))
        _require(len(self.omissions) <= len(Omission), "it repeats an omission")
        _require(0 <= (self.forward_steps or 0) <= len(self.steps), "its passes are impossible")
        _require(bool(operations), "it has no device work")
        _require(_point_back([step.after for step in self.steps]), "a step waits for a later one")
        used = {work.module for work in operations if isinstance(work, KernelLaunch)}
        named = sorted(module.sha256 for module in self.modules)
        _require(sorted(used) == named, "its modules are not those of its kernels")
        touched = (region for work in operations for region in regions_of(work))
        _require(all(it.module in used for it in self.variables), "a variable has no module")
        contents = (variable.region for variable in self.variables if variable.is_set)
        self.require_inside([self.arguments, *self.state, *contents, *touched])

    def operations(self) -> Iterator[Operation]:
        for step in self.steps:
            yield from operations_of(step.work)

    def require_inside(self, regions: list[Region]) -> None:
        """So that no copy can name the replayer's own memory, or its host's."""
        memory = merged(self.memory)
        for region in set(regions):
            _require(any(own.holds(region) for own in memory), "it reaches outside its memory")


@dataclass(frozen=True)
class RecordingSummary:
    digest: str
    """Of the recording, its state's contents and the layouts of its inputs and outputs."""
    code: list[str]
    instructions: str
    """The digest of its kernels' machine code."""
    operations: int
    omissions: list[Omission] = field(default_factory=list)


def operations_of(work: Operation | GraphLaunch) -> list[Operation]:
    return [node.operation for node in work.nodes] if isinstance(work, GraphLaunch) else [work]


def regions_of(operation: Operation) -> list[Region]:
    """What is written comes first. A kernel's are not known."""
    match operation:
        case DeviceCopy(destination, source):
            return [destination.region, source.region]
        case Upload(address, content):
            return [Region(address, len(content))]
        case Download(region):
            return [region]
        case Fill(rows):
            return [rows.region]
        case MemoryOperations(batch):
            return [item.region for item in batch if item.region]
    return []


def host_bytes(operation: Operation) -> int:
    return regions_of(operation)[0].size if isinstance(operation, Upload | Download) else 0


def words_of(content: bytes) -> list[int]:
    """Any of them may be a pointer."""
    return memoryview(content)[: len(content) // 8 * 8].cast("Q").tolist()


def _point_back(waits: list[list[int]]) -> bool:
    return all(0 <= earlier < index for index, after in enumerate(waits) for earlier in after)
