"""Modules' global variables, which the driver places anew in each process.

Each call begins with them as they were recorded, so none carries an answer or a count to the next.
They are found in the code, since a recording may list as few as it likes.
"""

import struct
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

from ..shared import cubins, driver
from ..shared.cupti_gaps import launches_from_device
from ..wire.recording import (
    MAX_TABLE_BYTES,
    DeviceCopy,
    Download,
    Fill,
    KernelLaunch,
    MemoryOperations,
    Operation,
    Recording,
    Region,
    Rows,
    Upload,
    words_of,
)

_COPY = "cuMemcpyDtoDAsync_v2"


class Module:
    def __init__(self, code: bytes):
        self.handle = driver.fetch("cuModuleLoadData", code)
        self.launches_from_device = launches_from_device(code)
        self.variables: dict[str, Region] = {}
        self.initial: dict[Region, int] = {}
        """Where each variable's first contents are kept. A module serves several recordings."""
        for name, address, size, _ in cubins.module_variables(self.handle, code)[0]:
            kept = driver.fetch("cuMemAlloc_v2", size)
            if not driver.try_call(_COPY, kept, address, size, driver.DEFAULT_STREAM):
                self.variables[name] = region = Region(address, size)
                self.initial[region] = kept


class Variables:
    def __init__(self, recording: Recording, modules: Mapping[str, Module]):
        self._sources = {
            region: source
            for file in recording.modules
            for region, source in modules[file.sha256].initial.items()
        }
        self._own: dict[Region, Region] = {}
        """By their places in the candidate."""
        self._tables: set[Region] = set()
        for variable in recording.variables:
            own, recorded = modules[variable.module].variables.get(variable.name), variable.region
            if own is None or own.size != recorded.size:
                continue
            self._own[recorded] = own
            if variable.is_set:
                self._sources[own] = recorded.start
                if recorded.size <= MAX_TABLE_BYTES:
                    self._tables.add(recorded)
        self._recorded = sorted(self._own)

    @property
    def size(self) -> int:
        return sum(region.size for region in self._sources)

    def relocate_contents(self) -> None:
        """Once the state is written. A variable may point to another."""
        for table in self._tables:
            content = self._with_pointers(driver.read_memory(table.start, table.size))
            driver.call("cuMemcpyHtoD_v2", table.start, content, table.size)

    def reset(self) -> None:
        for own, source in self._sources.items():
            driver.call(_COPY, own.start, source, own.size, driver.DEFAULT_STREAM)

    def relocated(self, operation: Operation) -> Operation:
        if not self._own:
            return operation
        match operation:
            case KernelLaunch():
                return replace(operation, parameters=self._with_pointers(operation.parameters))
            case DeviceCopy(destination, source):
                return DeviceCopy(self._rows(destination), self._rows(source))
            case Upload(address, content):
                is_table = len(content) <= MAX_TABLE_BYTES
                content = self._with_pointers(content) if is_table else content
                return Upload(self._address(address, len(content)), content)
            case Download(region):
                return Download(Region(self._address(region.start, region.size), region.size))
            case Fill(rows):
                return replace(operation, rows=self._rows(rows))
            case MemoryOperations(batch):
                return MemoryOperations(
                    [
                        replace(it, address=self._address(it.address, it.region.size))
                        if it.region
                        else it
                        for it in batch
                    ]
                )

    def _rows(self, rows: Rows) -> Rows:
        return replace(rows, address=self._address(rows.address, rows.region.size))

    def _with_pointers(self, content: bytes) -> bytes:
        words = [self._address(word, 0) for word in words_of(content)]
        return struct.pack(f"{len(words)}Q", *words) + content[8 * len(words) :]

    def _address(self, address: int, size: int) -> int:
        """Only what lies wholly within a variable is moved, so no copy reaches past one."""
        index = bisect_right(self._recorded, address, key=lambda region: region.start)
        if index and address + size <= (recorded := self._recorded[index - 1]).end:
            return self._own[recorded].start + address - recorded.start
        return address
