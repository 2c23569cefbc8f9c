"""One edit of a 64-bit ELF file that neither the linker nor patchelf can make."""

import struct
from collections.abc import Collection
from typing import NamedTuple

SHT_DYNSYM = 11
SHT_GNU_VERSYM = 0x6FFFFFFF
NOT_DEFAULT_VERSION = 0x8000


class Section(NamedTuple):
    kind: int
    start: int
    size: int
    link: int  # the section that holds its names
    step: int


def seal(elf: bytearray, names: Collection[bytes]) -> None:
    """Leaves those symbols without a default version. What is linked to them already still finds them, but
    no new program can link to them, and neither dlsym nor another library's reference gets them."""
    table, step, count = struct.unpack_from("<Q10xHH", elf, 0x28)
    sections = [Section(*struct.unpack_from("<4xI16xQQI12xQ", elf, table + i * step)) for i in range(count)]
    symbols = next(section for section in sections if section.kind == SHT_DYNSYM)
    versions = next(section for section in sections if section.kind == SHT_GNU_VERSYM)
    for index in range(symbols.size // symbols.step):
        (offset,) = struct.unpack_from("<I", elf, symbols.start + index * symbols.step)
        name = sections[symbols.link].start + offset
        if bytes(elf[name : elf.index(0, name)]) in names:
            place = versions.start + index * versions.step
            struct.pack_into("<H", elf, place, struct.unpack_from("<H", elf, place)[0] | NOT_DEFAULT_VERSION)
