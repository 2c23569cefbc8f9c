"""Packs a build tree into the wheels kiln-infer and kiln-tensorrt: wheels.py BUILD_DIR FOLDER"""

import shutil
import sys
import tempfile
from pathlib import Path

from binaries import ENVIRONMENT, SOURCE, output_of
from isolation import copy_isolated
from licences import copy_licences

# The environment's sysroot is glibc 2.28.
PLATFORM = "manylinux_2_28_x86_64"
# From this Python 3 on, one module serves all. Each older one has a module of its own.
FIRST_STABLE_MINOR = 12

EXTRAS = {
    "cuda": ["nvidia-cuda-nvrtc>=13,<14"],
    "cuda12": ["nvidia-cuda-nvrtc-cu12>=12.6"],
    # kiln.ray keeps a local cluster on loopback by means that are particular to this release.
    "ray": ["ray[data,serve]==2.61.*"],
}

# Installers put their own Python on the first line. Finding kiln without importing it spares loading NumPy.
LAUNCHER = """#!python
import os
import signal
import sys
from importlib.util import find_spec

program = os.path.join(os.path.dirname(find_spec("kiln").origin), "bin", "{name}")
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execve(program, [program, *sys.argv[1:]], {{**os.environ, "KILN_PYTHON": sys.executable}})
"""


class Wheel:
    """The unpacked form of a distribution that has one package and one command."""

    def __init__(self, scratch: Path, name: str, build: Path, package: Path, command: str) -> None:
        self.version = output_of(build / "bin/kiln", "--version").split()[-1]
        stem = f"{name.replace('-', '_')}-{self.version}"
        self.fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {self.version}"]
        self.root = scratch / stem
        self.info = self.root / f"{stem}.dist-info"
        self.package = self.root / package.name
        shutil.copytree(package, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        launcher = self.root / f"{stem}.data/scripts" / command
        launcher.parent.mkdir(parents=True)
        launcher.write_text(LAUNCHER.format(name=command))
        launcher.chmod(0o755)

    def pack(self, folder: Path, tag: str, libraries: list[Path], *fields: str) -> Path:
        copy_licences(libraries, self.info / "licenses")
        (self.info / "METADATA").write_text("\n".join([*self.fields, "License: Apache-2.0", *fields, ""]))
        pure = "false" if libraries else "true"
        (self.info / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: {pure}\nTag: {tag}\n")
        folder.mkdir(parents=True, exist_ok=True)
        # With -I, Python sees the environment's packages even in pip's isolated build.
        output_of(ENVIRONMENT / "bin/python", "-I", "-m", "wheel", "pack", self.root, "--dest-dir", folder)
        return folder / f"{self.root.name}-{tag}.whl"


def python_modules(build: Path) -> tuple[list[Path], int]:
    """The extension modules that have been built, and the oldest Python 3 that they serve."""
    modules, oldest = [build / "python/kiln/_native.abi3.so"], FIRST_STABLE_MINOR
    while (older := build / f"python/older/_native.cpython-3{oldest - 1}-x86_64-linux-gnu.so").exists():
        modules.append(older)
        oldest -= 1
    return modules, oldest


def pack_kiln(build: Path, folder: Path) -> Path:
    modules, oldest = python_modules(build)
    with tempfile.TemporaryDirectory() as scratch:
        wheel = Wheel(Path(scratch), "kiln-infer", build, SOURCE / "python/kiln", "kiln")
        return wheel.pack(
            folder,
            f"cp3{oldest}-abi3-{PLATFORM}",
            copy_isolated(build, wheel.package, {path.name: path for path in modules}),
            "Summary: Compiles ONNX models into engines that run fast on NVIDIA GPUs and on CPUs",
            f"Requires-Python: >=3.{oldest}",
            "Requires-Dist: numpy",
            *(f"Provides-Extra: {extra}" for extra in EXTRAS),
            *(f'Requires-Dist: {need}; extra == "{extra}"' for extra in EXTRAS for need in EXTRAS[extra]),
        )


def pack_stand_ins(build: Path, folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        wheel = Wheel(Path(scratch), "kiln-tensorrt", build, SOURCE / "python/standin/tensorrt", "trtexec")
        return wheel.pack(
            folder,
            "py3-none-any",
            [],
            "Summary: kiln's stand-ins for the tensorrt module and the trtexec command",
            f"Requires-Dist: kiln-infer=={wheel.version}",
        )


if __name__ == "__main__":
    for pack in (pack_kiln, pack_stand_ins):
        packed = pack(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
        print(f"{packed}: {packed.stat().st_size / 1e6:.1f} MB")
