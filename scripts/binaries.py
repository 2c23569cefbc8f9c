"""Takes binaries out of a build tree, so that they run without it and without the environment."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path(sys.prefix).resolve()
# kiln finds its modules and the compile helper beside libkiln_core.so.
LIBRARIES = [
    "lib/libkiln.so",
    "lib/libkiln_core.so",
    "lib/libkiln_cpu.so",
    "lib/libkiln_cuda.so",
    "lib/libkiln_onnx.so",
    "lib/kiln-compile-helper",
]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=SOURCE).stdout


def libraries_of(binaries: Iterable[Path]) -> dict[str, Path]:
    """Those from the environment, by the names they are loaded under. The rest are kiln's or glibc's."""
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", *binaries))
    resolved = {name: Path(path).resolve() for name, path in found}
    return {name: path for name, path in resolved.items() if path.is_relative_to(ENVIRONMENT)}


def copy_binary(path: Path, copy: Path, libraries: Path) -> None:
    """Makes a stripped copy that looks for its libraries in that folder, by a relative path."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    output_of(ENVIRONMENT / "bin/x86_64-conda-linux-gnu-strip", "-o", copy, path)
    if not path.is_relative_to(ENVIRONMENT):  # the environment's libraries already look beside themselves
        patch(copy, "--force-rpath", "--set-rpath", f"$ORIGIN/{os.path.relpath(libraries, copy.parent)}")


def patch(binary: Path, *options: str) -> str:
    return output_of(ENVIRONMENT / "bin/patchelf", *options, binary)


def copy_licences(libraries: Iterable[Path], folder: Path) -> None:
    """Lists the packages that the libraries come from, with the licence texts that conda's cache holds."""
    files = {str(path.relative_to(ENVIRONMENT)) for path in libraries}
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(SOURCE / "LICENSE", folder)
    lines = []
    for record in sorted(ENVIRONMENT.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if files.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
        texts = Path(package["link"]["source"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "THIRD-PARTY").write_text("".join(lines))
