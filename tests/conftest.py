import os
import subprocess
from pathlib import Path

import pytest

import kiln

ROOT = Path(__file__).resolve().parents[1]
# A build tree and a bundle both have bin/ beside python/.
PROGRAMS = Path(kiln.__file__).parents[2] / "bin"
# ONNX Runtime reports to its maker otherwise.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and "cuda:0" not in kiln.devices():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of outside models and cases."""
    folder = Path(os.environ.get("KILN_SHARED", ROOT.parent / "shared"))
    if not folder.is_dir():
        pytest.skip("needs ../shared, or KILN_SHARED")
    return folder


@pytest.fixture(scope="session")
def program():
    """Runs one of the build's programs, and checks its exit status."""

    def run(name, *arguments, status=0, **options):
        command = [PROGRAMS / name, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
