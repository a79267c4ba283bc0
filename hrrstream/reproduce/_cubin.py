"""Reads the symbols of a module's image, which is a 64-bit ELF file."""

import struct
from typing import NamedTuple

_SYMBOL_TABLE, _RELA, _REL = 2, 4, 9
_OBJECT, _FUNCTION = 1, 2
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")
_LITERALS = ("$str", "__unnamed_")
# A kernel's .nv.info section is a list of attributes. One lists the outside functions it calls.
_SIZED_ATTRIBUTE, _EXTERNS = 4, 15


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class _Symbol(NamedTuple):
    name: str
    type: int
    section: int
    value: int
    size: int


class Cubin:
    def __init__(self, image: bytes) -> None:
        self.image = image
        (start,) = struct.unpack_from("<Q", image, 40)
        count, names = struct.unpack_from("<HH", image, 60)

        def section(index: int) -> _Section:
            return _Section(*struct.unpack_from("<IIQQQQII", image, start + 64 * index))

        # Numbers that are too large for the header are in the first section's entry.
        self._sections = list(map(section, range(count or section(0).size)))
        strings = self._sections[section(0).link if names == 0xFFFF else names]
        self._named = {self._string(strings, x.name): n for n, x in enumerate(self._sections)}
        self._symbols = [
            _Symbol(self._string(self._sections[table.link], name), info & 15, *place)
            for table in self._sections
            if table.type == _SYMBOL_TABLE
            for name, info, *place in struct.iter_unpack("<IBxHQQ", self._bytes(table))
        ]
        self._functions = {x.name: x for x in self._symbols if x.type == _FUNCTION and x.section}

    def code_of(self, kernel: str) -> bytes | None:
        if not (symbol := self._functions.get(kernel)):
            return None
        if (own := self._named.get(f".text.{kernel}")) is not None:
            return self._bytes(self._sections[own])
        section = self._sections[symbol.section]
        return self._bytes(section)[symbol.value - section.address :][: symbol.size]

    def variables(self) -> list[tuple[str, int]]:
        """Returns each global's name and size, except those that the loader puts addresses in."""
        homes = {self._named.get(name) for name in _VARIABLE_SECTIONS}
        filled = [
            (table.info, offset)
            for table in self._sections
            if table.type in (_RELA, _REL) and table.info in homes
            for (offset,) in struct.iter_unpack(
                "<Q16x" if table.type == _RELA else "<Q8x", self._bytes(table)
            )
        ]
        return [
            (x.name, x.size)
            for x in self._symbols
            if x.type == _OBJECT and x.section in homes and x.size
            if not x.name.startswith(_LITERALS)
            if not any(home == x.section and 0 <= at - x.value < x.size for home, at in filled)
        ]

    def calls_of(self, kernel: str) -> list[str]:
        """The functions that a kernel takes from the driver, such as `malloc`."""
        index = self._named.get(f".nv.info.{kernel}")
        attributes = b"" if index is None else self._bytes(self._sections[index])
        at = 0
        while at + 4 <= len(attributes):
            form, attribute, size = struct.unpack_from("<BBH", attributes, at)
            size *= form == _SIZED_ATTRIBUTE
            if attribute == _EXTERNS:
                indexes = struct.unpack_from(f"<{size // 4}I", attributes, at + 4)
                return [self._symbols[x].name for x in indexes]
            at += 4 + size
        return []

    def _bytes(self, section: _Section) -> bytes:
        return self.image[section.offset : section.offset + section.size]

    def _string(self, table: _Section, offset: int) -> str:
        start = table.offset + offset
        return self.image[start : self.image.index(0, start)].decode(errors="replace")
