"""Device memory at the addresses that it had in the candidate.

A kernel's arguments hold raw addresses, also inside structures and tables. So nothing is
relocated: the recorded candidate avoids the addresses of a replayer's own allocations, and the
replayer maps its memory at the candidate's addresses.
"""

from collections.abc import Sequence
from ctypes import Structure, byref, c_int, c_uint64

from ..shared import driver
from ..wire.recording import Region, merged

_RESERVATION_BYTES = 32 * 2**20
"""The driver ignores a hint that is aligned to less."""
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

    def unmap(self) -> None:
        self.release(())
        self._released.clear()

    def _map(self, ranges: list[Region]) -> None:
        kind = _RawAllocation(kind=_PINNED, location=_ON_DEVICE)
        access = (c_int * 3)(_ON_DEVICE, 0, _READ_WRITE)
        for pages in ranges:
            memory = driver.fetch("cuMemCreate", pages.size, byref(kind), 0)
            driver.call("cuMemMap", pages.start, pages.size, 0, memory, 0)
            self._mapped.append(pages)
            driver.call("cuMemRelease", memory)
            driver.call("cuMemSetAccess", pages.start, pages.size, access, 1)
            driver.call("cuMemsetD8_v2", pages.start, 0, pages.size)
