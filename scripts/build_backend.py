"""What pip calls to install kiln from its sources, in an environment made from environment.yml."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from binaries import ENVIRONMENT, SOURCE
from wheels import pack_kiln

BUILD = SOURCE / "build/pip"
# $0 is the environment. pip's caller need not have activated it.
BUILD_SCRIPT = """
export CONDA_PREFIX=$0 PATH=$0/bin:$PATH LC_ALL=C.UTF-8
unset LC_CTYPE  # Python sets it, and ccache tells locales apart
for script in "$0"/etc/conda/activate.d/*.sh; do source "$script"; done
cmake --preset default -B "$1" -DKILN_BUILD_TESTS=OFF -DPKG_CONFIG_ARGN=--define-prefix \\
  -DPython_EXECUTABLE="$0/bin/python" && cmake --build "$1" --target packaged
"""


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        sys.exit("kiln supports only Linux on x86-64")
    if not (ENVIRONMENT / "bin/x86_64-conda-linux-gnu-c++").exists():
        sys.exit("kiln builds only in a conda environment made from its environment.yml")

    # Through the link, the compiler sees the same relative paths as in a checkout, so ccache's entries fit.
    link = SOURCE / ".env"
    if not link.exists():
        link.symlink_to(ENVIRONMENT)
    environment = link if link.resolve() == ENVIRONMENT else ENVIRONMENT
    # pip hides the environment's packages through these, and the build needs nanobind.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    subprocess.run(["bash", "-c", BUILD_SCRIPT, environment, BUILD], cwd=SOURCE, env=variables, check=True)
    return pack_kiln(BUILD, Path(wheel_directory).resolve()).name
