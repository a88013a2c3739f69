"""What a module's code holds: its global variables, and its kernels' instructions."""

import ctypes
import re
import struct
from collections.abc import Collection
from contextlib import suppress
from ctypes import c_size_t, c_uint64
from typing import NamedTuple

from . import driver

_ELF_HEADER, _ELF_SECTION = struct.Struct("<40xQ12xHH"), struct.Struct("<II16xQQII16x")
_ELF_SYMBOL = struct.Struct("<IBxHQQ")
_SYMBOL_TABLE, _NO_BITS, _OBJECT = 2, 8, 1
_RELOCATION_BYTES = {4: 24, 9: 16}
_VARIABLE_SECTIONS = (b".nv.global", b".nv.global.init", b".nv.constant3")
# String literals and libcu++'s empty tags, of which a module of torch's has many.
_NO_VARIABLE = re.compile(
    rb"\$str.*|__unnamed_\d+|_ZN\d+_INTERNAL_\w+?(4cuda3std|6thrust|4cute)\w+"
)


class ModuleVariable(NamedTuple):
    name: str
    address: int
    size: int
    initial: bytes | None
    """Without its trailing zeros. None if the loader writes addresses into it."""


def module_variables(module: int, code: bytes) -> tuple[list[ModuleVariable], bool]:
    """Also returns whether all were found. The driver lists none, so they are read from `code`."""
    try:
        declared = _declared_variables(code)
    except (struct.error, LookupError, ValueError):
        return [], False
    found = []
    for name, initial in declared.items():
        address, size = c_uint64(), c_size_t()
        results = ctypes.byref(address), ctypes.byref(size)
        if (
            not driver.try_call("cuModuleGetGlobal_v2", *results, module, name.encode())
            and size.value
        ):
            found.append(ModuleVariable(name, address.value, size.value, initial))
    return found, len(found) == len(declared)


def instructions_of(code: bytes, kernels: Collection[str]) -> list[memoryview]:
    """`code` may be hostile. If it does not hold them as a cubin would, it counts whole."""
    wanted = {f".text.{name}".encode(errors="replace") for name in kernels}
    whole, found, longest = memoryview(code), [], max(map(len, wanted))
    with suppress(struct.error, LookupError):
        sections, names_at = _sections(code)
        for name, _, start, size, _, _ in sections:
            at = sections[names_at][2] + name
            if code[at : at + longest + 1].partition(b"\0")[0] in wanted:
                found.append(whole[start : start + size])
    is_sound = len(found) == len(wanted) and sum(map(len, found)) <= len(code)
    return found if is_sound else [whole]


def _sections(code: bytes) -> tuple[list[tuple[int, ...]], int]:
    """Also returns which of them holds their names."""
    table, count, names_at = _ELF_HEADER.unpack_from(code)
    return [*_ELF_SECTION.iter_unpack(code[table : table + count * _ELF_SECTION.size])], names_at


def _declared_variables(code: bytes) -> dict[str, bytes | None]:
    sections, names_at = _sections(code)

    def text(section: int, at: int) -> bytes:
        start = sections[section][2] + at
        return code[start : code.index(0, start)]

    homes = {i for i, it in enumerate(sections) if text(names_at, it[0]) in _VARIABLE_SECTIONS}
    relocated = [
        (target, int.from_bytes(code[at : at + 8], "little"))
        for _, kind, start, size, _, target in sections
        if kind in _RELOCATION_BYTES and target in homes
        for at in range(start, min(start + size, len(code)), _RELOCATION_BYTES[kind])
    ]
    symbols = [
        (text(strings, name), home, at, length)
        for _, kind, start, size, strings, _ in sections
        if kind == _SYMBOL_TABLE and homes
        for name, info, home, at, length in _ELF_SYMBOL.iter_unpack(code[start : start + size])
        if home in homes and info & 15 == _OBJECT and length
    ]
    declared: dict[str, bytes | None] = {}
    for name, home, at, length in symbols:
        if not _NO_VARIABLE.fullmatch(name):
            _, kind, start, *_ = sections[home]
            initial = b"" if kind == _NO_BITS else code[start + at : start + at + length]
            is_linked = any(where == home and at <= it < at + length for where, it in relocated)
            declared[name.decode()] = None if is_linked else initial.rstrip(b"\0")
    return declared
