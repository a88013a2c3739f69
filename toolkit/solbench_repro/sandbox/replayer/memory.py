"""Device memory at the addresses that it had in the candidate.

A kernel's arguments hold raw addresses, also inside structures and tables. So nothing is
relocated: the recorded candidate avoids the addresses of a replayer's own allocations, and the
replayer maps its memory at the candidate's addresses.
"""

import secrets
from collections.abc import Sequence
from ctypes import Structure, byref, c_int, c_uint64

from ..shared import driver
from ..shared.cuda_device import bytes_at
from ..wire.recording import Region, merged

_RESERVATION_BYTES = 32 * 2**20
"""The driver ignores a hint that is aligned to less."""
# torch keeps small tensors in pages of their own. Larger ranges lie on many pages anyway.
_MOVED_RANGE_BYTES, _MOVED_RANGES = 2 * driver.PAGE_BYTES, 4
_MOST_SKIPPED_PAGES = 128
_PINNED, _ON_DEVICE, _READ_WRITE = 1, 1, 3


class _RawAllocation(Structure):
    _fields_ = [
        *((name, c_int) for name in ("kind", "handle_kinds", "location", "device")),
        ("unused", c_uint64 * 2),
    ]


class AddressSpace:
    def __init__(self, regions: list[Region]):
        """Best before torch allocates anything."""
        self._reserved: list[Region] = []
        self._mapped: list[Region] = []
        self._released: list[Region] = []
        self._vacated: list[int] = []
        driver.call("cuInit", 0)
        driver.call("cuCtxSetCurrent", driver.fetch("cuDevicePrimaryCtxRetain", 0))
        self.reserve(regions)

    def reserve(self, regions: list[Region]) -> None:
        """In place of the last ones. The driver takes an address only as a hint."""
        self.unmap()
        while self._reserved:
            last = self._reserved.pop()
            driver.call("cuMemAddressFree", last.start, last.size)
        for wanted in merged(regions, _RESERVATION_BYTES):
            if driver.fetch("cuMemAddressReserve", wanted.size, 0, wanted.start, 0) != wanted.start:
                raise driver.DriverError(f"The addresses from {wanted.start:#x} are not free.")
            self._reserved.append(wanted)

    def map_zeros(self, regions: list[Region]) -> None:
        """In place of the last recording's."""
        self.unmap()
        self._map(merged(regions, driver.PAGE_BYTES))

    def release(self, state: Sequence[Region]) -> None:
        """Free what holds no state, until `remap` maps it again as zeros."""
        for pages in [it for it in self._mapped if not any(map(it.overlaps, state))]:
            driver.call("cuMemUnmap", pages.start, pages.size)
            self._mapped.remove(pages)
            self._released.append(pages)

    def remap(self) -> None:
        released, self._released = self._released, []
        self._map(released)

    def move(self) -> None:
        """Put the small ranges on physical pages that they have not had, with their contents."""
        ranges = sorted(it for it in self._mapped if it.size <= _MOVED_RANGE_BYTES)[:_MOVED_RANGES]
        if not self._vacated:
            # The driver would give every trial the same pages.
            skipped = 1 + secrets.randbelow(_MOST_SKIPPED_PAGES)
            self._vacated.append(_allocate(skipped * driver.PAGE_BYTES))
        contents = [bytes_at(pages.start, pages.size).clone() for pages in ranges]
        driver.call("cuCtxSynchronize")
        for pages in ranges:
            self._vacated.append(driver.fetch("cuMemRetainAllocationHandle", pages.start))
            driver.call("cuMemUnmap", pages.start, pages.size)
            self._mapped.remove(pages)
        self._map(ranges)
        for pages, content in zip(ranges, contents, strict=True):
            bytes_at(pages.start, pages.size).copy_(content)

    def unmap(self) -> None:
        self.release(())
        self._released.clear()
        while self._vacated:
            driver.call("cuMemRelease", self._vacated.pop())

    def _map(self, ranges: list[Region]) -> None:
        access = (c_int * 3)(_ON_DEVICE, 0, _READ_WRITE)
        for pages in ranges:
            memory = _allocate(pages.size)
            driver.call("cuMemMap", pages.start, pages.size, 0, memory, 0)
            self._mapped.append(pages)
            driver.call("cuMemRelease", memory)
            driver.call("cuMemSetAccess", pages.start, pages.size, access, 1)
            driver.call("cuMemsetD8_v2", pages.start, 0, pages.size)


def _allocate(size: int) -> int:
    kind = _RawAllocation(kind=_PINNED, location=_ON_DEVICE)
    return driver.fetch("cuMemCreate", size, byref(kind), 0)
