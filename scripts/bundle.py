"""Packs a build tree into one relocatable archive: bundle.py BUILD_DIR ARCHIVE [TEST_PROGRAM ...]

The archive needs only glibc 2.28, and for a GPU the driver and NVRTC. Each binary is an xz stream of its
own, kept in the build tree, so that packing again compresses only what has changed.
"""

import io
import lzma
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from binaries import ENVIRONMENT, SOURCE, copy_binary, libraries_of, output_of
from licences import copy_licences

SOURCE_FILES = [
    "LICENSE",
    "pyproject.toml",
    "bench",
    "examples",
    "python/standin",
    "tests",
    ":!*.cpp",
    ":!*.h",
]

# A Python that has already loaded the system's C++ library, if that is older, could not load kiln.
PYTHON_LAUNCHER = """#!/bin/sh
# Runs this machine's python3 with the bundle's kiln module.
root=$(dirname "$(dirname "$(readlink -f "$0")")")
export PYTHONPATH="$root/python${PYTHONPATH:+:$PYTHONPATH}"
export LD_PRELOAD="$root/lib/libstdc++.so.6${LD_PRELOAD:+:$LD_PRELOAD}"
exec python3 "$@"
"""


def tar_member(name: str, data: bytes, executable: bool) -> bytes:
    info = tarfile.TarInfo(f"kiln/{name}")
    info.size = len(data)
    info.mode = 0o755 if executable else 0o644
    return info.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)


def packed_binary(name: str, path: Path, cache: Path) -> bytes:
    status = path.stat()
    key = name.replace("/", "_")
    kept = cache / f"{key}@{status.st_size}-{status.st_mtime_ns}.xz"
    if kept.exists():
        return kept.read_bytes()

    ours = not path.is_relative_to(ENVIRONMENT)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, name)
        copy_binary(path, copy, Path(folder, "lib"))
        packed = lzma.compress(tar_member(name, copy.read_bytes(), True), preset=0 if ours else 4)
    for stale in cache.glob(f"{key}@*"):
        stale.unlink()
    write_whole(kept, packed)
    return packed


def packed_sources(build: Path, licences: Path) -> bytes:
    listed = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *SOURCE_FILES)
    files = {name: SOURCE / name for name in listed.split("\0")}
    built = [*build.glob("python/kiln/**/*.py"), *build.glob("python/kiln/*.pyi"), *build.glob("data/*")]
    files |= {str(path.relative_to(build)): path for path in built}
    files |= {f"licenses/{path.relative_to(licences)}": path for path in licences.rglob("*")}
    tar = io.BytesIO()
    for name, path in files.items():
        if path.is_file():
            tar.write(tar_member(name, path.read_bytes(), False))
    tar.write(tar_member("bin/python", PYTHON_LAUNCHER.encode(), True))
    tar.write(bytes(2 * tarfile.BLOCKSIZE))  # the end of the archive
    return lzma.compress(tar.getvalue(), preset=0)


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_bytes(data)
    draft.replace(path)


def main(build: Path, archive: Path, test_programs: list[str]) -> None:
    ours = [build / "bin" / name for name in ("kiln", "trtexec", *test_programs)]
    ours += [*build.glob("lib/*.so"), *build.glob("lib/kiln-*"), *build.glob("python/kiln/*.so")]
    libraries = libraries_of(ours)
    binaries = {f"lib/{name}": path for name, path in libraries.items()}
    ours.append(build / "bin/kiln-video")  # FFmpeg's libraries are an archive of their own
    binaries |= {str(path.relative_to(build)): path for path in ours}
    with ThreadPoolExecutor() as pool:
        streams = list(pool.map(lambda name: packed_binary(name, binaries[name], build / "bundle"), binaries))
    with tempfile.TemporaryDirectory() as licences:
        copy_licences(libraries.values(), Path(licences))
        write_whole(archive, b"".join([*streams, packed_sources(build, Path(licences))]))
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3:])
