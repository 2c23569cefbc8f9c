"""Copies kiln's binaries together with their libraries, so that they meet nothing else in a process.

A program may have another protobuf, oneDNN or OpenMP of its own, loaded before kiln or after. So the copies
of such libraries get other file names, and each of their symbols gets another name too.
"""

import tempfile
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from binaries import ENVIRONMENT, copy_binary, libraries_of, output_of, patch
from elf import seal

# By their places in a build tree, which the copies keep. kiln finds its modules beside libkiln_core.so.
PRODUCT = [
    "bin/kiln",
    "bin/trtexec",
    "lib/kiln-compile-helper",
    "lib/libkiln.so",
    "lib/libkiln_core.so",
    "lib/libkiln_cpu.so",
    "lib/libkiln_cuda.so",
    "lib/libkiln_onednn.so",
    "lib/libkiln_onnx.so",
    "lib/libkiln_vapoursynth.so",
    "lib/libkiln_vs_kiln.so",
    "lib/libkiln_vs_trt.so",
]
UNWINDER = "libgcc_s.so.1"


def private_name(library: str) -> str:
    return library.replace(".so", "-kiln.so", 1)


def symbols_of(libraries: Iterable[Path]) -> set[tuple[str, str]]:
    """What they export, as names and versions."""
    listed = output_of(ENVIRONMENT / "bin/x86_64-conda-linux-gnu-nm", "-D", "--defined-only", *libraries)
    rows = [row for row in map(str.split, listed.splitlines()) if len(row) == 3 and row[1] != "A"]
    return {(name, version.lstrip("@")) for name, _, version in (row[2].partition("@") for row in rows)}


def seal_inner_symbols(library: Path) -> None:
    elf = bytearray(library.read_bytes())
    seal(elf, {name.encode() for name, version in symbols_of([library]) if version == "KILN_PRIVATE"})
    library.write_bytes(elf)


def copy_isolated(
    build: Path, root: Path, more: Mapping[str, Path] = {}, shared: Collection[str] = ()
) -> list[Path]:
    """Copies the product and `more` below `root`, and returns the outside libraries that came along.

    Those named in `shared` stay as they are, for the program to use too.
    """
    ours = {root / name: build / name for name in PRODUCT} | {root / name: more[name] for name in more}
    outside = libraries_of(ours.values())
    private = {name: private_name(name) for name in outside if name not in shared}
    files = ours | {root / "lib" / private.get(name, name): path for name, path in outside.items()}

    # A process can have only one unwinder. The system's comes first, and ours adds newer arithmetic.
    kept = symbols_of(outside[name] for name in {*shared, UNWINDER})
    names = {name for name, _ in symbols_of(outside.values())} - {name for name, _ in kept}

    def place(copy: Path) -> None:
        copy_binary(files[copy], copy, root / "lib")
        if copy.name in shared:
            return
        needed = [name for name in patch(copy, "--print-needed").split() if name in private]
        options = [word for name in needed for word in ("--replace-needed", name, private[name])]
        if copy not in ours:
            options += ["--set-soname", copy.name]
        patch(copy, *options, "--rename-dynamic-symbols", renaming.name)
        if UNWINDER in needed:
            patch(copy, "--add-needed", UNWINDER)

    with tempfile.NamedTemporaryFile("w") as renaming, ThreadPoolExecutor() as pool:
        # Debuggers still read a C++ name that has such a suffix.
        renaming.writelines(f"{name} {name}.kiln\n" for name in sorted(names))
        renaming.flush()
        list(pool.map(place, files))
    seal_inner_symbols(root / "lib/libkiln_core.so")
    return list(outside.values())
