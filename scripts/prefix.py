"""Lays out the binaries that `cmake --install` copies: prefix.py BUILD_DIR FOLDER

The libraries go to lib/kiln/, where those that come along cannot displace the prefix's own.
"""

import shutil
import sys
from pathlib import Path

from binaries import LIBRARIES, copy_binary, copy_licences, libraries_of


def main(build: Path, prefix: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    folder = prefix / "lib/kiln"
    ours = {folder / Path(name).name: build / name for name in LIBRARIES}
    ours[prefix / "bin/kiln"] = build / "bin/kiln"
    outside = libraries_of(ours.values())
    for copy, path in (ours | {folder / name: path for name, path in outside.items()}).items():
        copy_binary(path, copy, folder)
    copy_licences(outside.values(), prefix / "share/licenses/kiln")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
