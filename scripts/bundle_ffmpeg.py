"""Packs what `kiln video` needs of FFmpeg, to unpack over the bundle: bundle_ffmpeg.py BUILD_DIR ARCHIVE

It is several times the size of the rest, and under other licences, so it is an archive of its own.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from binaries import copy_binary, libraries_of
from licences import copy_licences


def main(build: Path, archive: Path) -> None:
    program = (build / "bin/ffmpeg").resolve()
    libraries = libraries_of([program, build / "bin/kiln-video"])
    files = {"bin/ffmpeg": program} | {f"lib/{name}": path for name, path in libraries.items()}
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "kiln")
        for name, path in files.items():
            copy_binary(path, root / name, root / "lib")
        copy_licences(files.values(), root / "licenses/video")
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            tar.add(root, root.name)
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
