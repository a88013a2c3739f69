"""The memory that replayed work needs, whoever allocated it: its state, and all that it writes.

The rest of what is mapped for it is filled with random words, and the blocks that change are
counted. To put those words back, a kernel would have to keep them somewhere else.
"""

import secrets
from collections.abc import Iterator

import torch

from ..shared import driver
from ..shared.cuda_device import bytes_at
from ..shared.peaks import MemoryWatch
from ..wire.recording import Recording, Region, merged, without

_BLOCK_BYTES = 512
"""As torch's allocator rounds."""
_CHUNK_BYTES = 64 * 2**20


class WrittenMemory(MemoryWatch):
    def __init__(self, recording: Recording, arguments: Region, variables: int, *, lasts: bool):
        """The size of `arguments` is the judge's word. A recording may claim any room for them.

        `variables` is the size of the modules' own. If the memory `lasts` through the trial, the
        timed calls count too, so that work cannot save memory only while it is watched.
        """
        given = merged([Region(recording.arguments.start, arguments.size)], _BLOCK_BYTES)
        state = without(merged(recording.state, _BLOCK_BYTES), given)
        self._kept_bytes = variables + sum(region.size for region in state)
        self._scratch = without(merged(recording.memory, driver.PAGE_BYTES), [*given, *state])
        self._key, self._lasts = secrets.randbits(63), lasts
        for words, filler in self._chunks():
            words.copy_(filler)
        driver.call("cuCtxSynchronize")

    def after_call(self) -> None:
        self._written = 0 if self._lasts else self._written_bytes()

    def peak_bytes(self) -> int:
        return self._kept_bytes + (self._written_bytes() if self._lasts else self._written)

    def cancel(self) -> None:
        # What does not last has been unmapped for the check, and comes back as zeros.
        for region in self._scratch if self._lasts else ():
            driver.call("cuMemsetD8_v2", region.start, 0, region.size)

    def _written_bytes(self) -> int:
        per_block = _BLOCK_BYTES // 8
        changed = ((words != filler).view(-1, per_block).any(1) for words, filler in self._chunks())
        return _BLOCK_BYTES * sum(int(blocks.sum()) for blocks in changed)

    def _chunks(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each part of the scratch memory, and the words that it was filled with."""
        number = 0
        for region in self._scratch:
            for part in bytes_at(region.start, region.size).split(_CHUNK_BYTES):
                words, number = part.view(torch.int64), number + 1
                generator = torch.Generator(words.device).manual_seed(self._key + number)
                yield words, torch.empty_like(words).random_(-(2**63), None, generator=generator)
