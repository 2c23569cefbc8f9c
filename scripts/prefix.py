"""Lays out the binaries that `cmake --install` copies: prefix.py BUILD_DIR FOLDER

They go below lib/kiln/, where the libraries that come along cannot displace the prefix's own.
"""

import shutil
import sys
from pathlib import Path

from isolation import UNWINDER, copy_isolated
from licences import copy_licences


def main(build: Path, prefix: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    # Strings and exceptions cross the C++ interface, so a program and kiln share the C++ library.
    libraries = copy_isolated(build, prefix / "lib/kiln", shared=["libstdc++.so.6", UNWINDER])
    copy_licences(libraries, prefix / "share/licenses/kiln")
    (prefix / "bin").mkdir()
    (prefix / "bin/kiln").symlink_to("../lib/kiln/bin/kiln")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
