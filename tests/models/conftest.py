"""Real models beside ONNX Runtime. `-k cuda` or `-k cpu` chooses a device, and these variables the rest:

KILN_TORCH_PYTHON    the Python that exports models; by default this one
KILN_MODEL_WEIGHTS   "trained", the default, downloads them; "seeded" needs no network
KILN_MODEL_CACHE     where exports are kept; by default build/models
"""

import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXPORTS = Path(__file__).with_name("exports.py")


@pytest.fixture(scope="session")
def weights():
    return os.environ.get("KILN_MODEL_WEIGHTS", "trained")


@pytest.fixture(scope="session")
def exported(weights):
    """Gives the folder of a model's export, and makes it if it is missing."""
    cache = Path(os.environ.get("KILN_MODEL_CACHE", EXPORTS.parents[2] / "build/models"))
    cache.mkdir(parents=True, exist_ok=True)

    def export(name, exporter, script=EXPORTS):
        folder = cache / f"{name}-{exporter}-{weights}"
        with open(folder.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=cache) as draft:
                    python = os.environ.get("KILN_TORCH_PYTHON", sys.executable)
                    subprocess.run([python, script, name, exporter, weights, draft], check=True)
                    Path(draft).rename(folder)
        return folder

    return export
