"""Packs a build tree into the wheels kiln-infer and kiln-tensorrt: wheels.py BUILD_DIR FOLDER"""

import shutil
import sys
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from binaries import LIBRARIES, SOURCE, copy_binary, copy_licences, libraries_of, output_of, patch
from elf import make_versions_private, weaken_unique_symbols

# The extension uses the stable interface of Python 3.12, and the environment's sysroot is glibc 2.28.
NATIVE_TAG = "cp312-abi3-manylinux_2_28_x86_64"

# Installers put their own Python on the first line. Finding kiln without importing it spares loading NumPy.
LAUNCHER = """#!python
import os
import signal
import sys
from importlib.util import find_spec

program = os.path.join(os.path.dirname(find_spec("kiln").origin), "bin", "{name}")
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
"""


def private_name(library: str) -> str:
    return library.replace(".so", "-kiln.so", 1)


def isolate(binary: Path, outside: Collection[str]) -> None:
    """Ties a binary to the wheel's libraries. Another package may load older ones of the same names, and may
    make their symbols global before kiln loads, or between two of kiln's modules."""
    needed = [name for name in patch(binary, "--print-needed").split() if name in outside]
    if needed:
        patch(binary, *(word for name in needed for word in ("--replace-needed", name, private_name(name))))
    if "libgcc_s.so.1" in needed:
        # A process can have only one unwinder, so the system's comes first. Ours adds newer arithmetic.
        patch(binary, "--add-needed", "libgcc_s.so.1")
    elf = bytearray(binary.read_bytes())
    make_versions_private(elf, (b"GLIBCXX_", b"CXXABI_", b"GOMP_", b"OMP_"))
    if binary.name.startswith("libstdc++"):
        weaken_unique_symbols(elf)
    binary.write_bytes(elf)


def copy_binaries(build: Path, package: Path) -> list[Path]:
    """Returns the outside libraries that came along."""
    folder = package / "lib"
    ours = {package / name: build / name for name in ("bin/kiln", "bin/trtexec", *LIBRARIES)}
    ours[package / "_native.abi3.so"] = build / "python/kiln/_native.abi3.so"
    outside = libraries_of(ours.values())
    files = ours | {folder / private_name(name): path for name, path in outside.items()}

    def place(copy: Path) -> None:
        copy_binary(files[copy], copy, folder)
        if copy not in ours:
            patch(copy, "--set-soname", copy.name)
        isolate(copy, outside)

    with ThreadPoolExecutor() as pool:
        list(pool.map(place, files))
    return list(outside.values())


class Wheel:
    """The unpacked form of a distribution that has one package and one command."""

    def __init__(self, scratch: Path, name: str, version: str, package: Path, command: str) -> None:
        stem = f"{name.replace('-', '_')}-{version}"
        self.fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "License: Apache-2.0"]
        self.root = scratch / stem
        self.info = self.root / f"{stem}.dist-info"
        self.package = self.root / package.name
        shutil.copytree(package, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        launcher = self.root / f"{stem}.data/scripts" / command
        launcher.parent.mkdir(parents=True)
        launcher.write_text(LAUNCHER.format(name=command))
        launcher.chmod(0o755)

    def pack(self, folder: Path, tag: str, libraries: list[Path], *fields: str) -> None:
        copy_licences(libraries, self.info / "licenses")
        (self.info / "METADATA").write_text("\n".join([*self.fields, "Requires-Python: >=3.12", *fields, ""]))
        pure = "false" if libraries else "true"
        (self.info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: {pure}\nTag: {tag}\n")
        output_of(sys.executable, "-m", "wheel", "pack", self.root, "--dest-dir", folder)
        packed = folder / f"{self.root.name}-{tag}.whl"
        print(f"{packed}: {packed.stat().st_size / 1e6:.1f} MB")


def main(build: Path, folder: Path) -> None:
    version = output_of(build / "bin/kiln", "--version").split()[-1]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        infer = Wheel(Path(scratch), "kiln-infer", version, SOURCE / "python/kiln", "kiln")
        infer.pack(
            folder,
            NATIVE_TAG,
            copy_binaries(build, infer.package),
            "Summary: Compiles ONNX models into engines that run fast on NVIDIA GPUs and on CPUs",
            "Requires-Dist: numpy",
            "Provides-Extra: cuda",
            'Requires-Dist: nvidia-cuda-nvrtc>=13,<14; extra == "cuda"',
        )
        standin = Wheel(
            Path(scratch), "kiln-tensorrt", version, SOURCE / "python/standin/tensorrt", "trtexec"
        )
        standin.pack(
            folder,
            "py3-none-any",
            [],
            "Summary: kiln's stand-ins for the tensorrt module and the trtexec command",
            f"Requires-Dist: kiln-infer=={version}",
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
