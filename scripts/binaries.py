"""Takes binaries out of a build tree, so that they run without it and without the environment."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path(sys.base_prefix).resolve()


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
