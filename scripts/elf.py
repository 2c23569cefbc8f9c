"""Two edits of a 64-bit ELF file that patchelf lacks. They let two C++ libraries live in one process."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

SHT_DYNSYM = 11
SHT_GNU_VERDEF = 0x6FFFFFFD
SHT_GNU_VERNEED = 0x6FFFFFFE
STB_WEAK = 2
STB_GNU_UNIQUE = 10


class Section(NamedTuple):
    kind: int
    start: int
    size: int
    link: int  # the section that holds its names
    step: int


def sections_of(elf: bytearray) -> list[Section]:
    table, step, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    return [Section(*struct.unpack_from("<4xI16xQQI12xQ", elf, table + i * step)) for i in range(count)]


def word(elf: bytearray, place: int) -> int:
    return int.from_bytes(elf[place : place + 4], "little")


def chain(elf: bytearray, place: int, link: int) -> Iterator[int]:
    """The places of records that each hold, at offset `link`, the distance to the next."""
    yield place
    while distance := word(elf, place + link):
        place += distance
        yield place


def versions_in(elf: bytearray, section: Section) -> Iterator[tuple[int, int]]:
    """For each symbol version that is defined or needed: the place of its hash, and its name's offset."""
    if section.kind == SHT_GNU_VERDEF:
        for version in chain(elf, section.start, 16):
            yield version + 8, word(elf, version + word(elf, version + 12))
    elif section.kind == SHT_GNU_VERNEED:
        for library in chain(elf, section.start, 12):
            for version in chain(elf, library + word(elf, library + 8), 12):
                yield version, word(elf, version + 8)


def hash_of(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value


def make_versions_private(elf: bytearray, prefixes: tuple[bytes, ...]) -> None:
    """Writes those symbol versions in lower case, so that only files edited alike bind to each other."""
    sections = sections_of(elf)
    for section in sections:
        for hash_place, offset in versions_in(elf, section):
            start = sections[section.link].start + offset
            name = bytes(elf[start : elf.index(0, start)])
            if name.upper().startswith(prefixes):  # names may overlap, and so be half done
                elf[start : start + len(name)] = name.lower()
                struct.pack_into("<I", elf, hash_place, hash_of(name.lower()))


def weaken_unique_symbols(elf: bytearray) -> None:
    """The loader merges unique symbols across a process by name alone, whatever their version."""
    for section in sections_of(elf):
        if section.kind != SHT_DYNSYM:
            continue
        for info in range(section.start + 4, section.start + section.size, section.step):
            if elf[info] >> 4 == STB_GNU_UNIQUE:
                elf[info] = STB_WEAK << 4 | elf[info] & 0xF
