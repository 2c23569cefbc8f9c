"""The wheels, installed in a virtual environment outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import conv, save

import kiln

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/wheels.py"
BUILD = Path(kiln.__file__).parents[2]
SYSTEM_LIBSTDCXX = [*Path("/usr/lib").glob("*/libstdc++.so.6"), *Path("/usr/lib64").glob("libstdc++.so.6")]

pytestmark = pytest.mark.skipif(not SCRIPT.exists(), reason="needs a checkout")

RUN = """
import numpy as np
import kiln
kiln.devices()  # without a GPU, an exception crosses from the CUDA module
y = kiln.build("m.onnx", device="cpu").run({"x": np.ones((1, 8, 32, 32), np.float32)})["y"]
assert abs(y[0, 0, 5, 5] - 0.72) < 1e-5, y
try:
    kiln.build("missing.onnx")
except kiln.Error as error:
    print(error)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wheels")


@pytest.fixture(scope="module")
def installed(folder):
    """Runs a program of the virtual environment, and returns what it prints."""
    variables = {"PATH": os.defpath, "KILN_CACHE_DIR": str(folder / "cache")}

    def run(*command):
        result = subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    run(sys.executable, SCRIPT, BUILD, folder)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python"]
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", *folder.glob("*.whl"))
    # Borrowing NumPy keeps the test off the network.
    next(folder.glob("venv/lib/*/site-packages")).joinpath("numpy").symlink_to(Path(np.__file__).parent)
    save(conv(8), folder / "m.onnx")
    return lambda name, *arguments: run(folder / "venv/bin" / name, *arguments)


def test_the_wheel_is_small_and_self_contained(installed, folder):
    assert next(folder.glob("kiln_infer-*.whl")).stat().st_size < 50e6
    package = next(folder.glob("venv/lib/*/site-packages/kiln"))
    assert os.access(package / "lib/kiln-compile-helper", os.X_OK)
    binaries = [*package.glob("bin/*"), *package.glob("lib/*"), *package.glob("*.so")]
    lines = subprocess.check_output(["ldd", *binaries], text=True).splitlines()
    outside = {line.split(".so")[0].strip() for line in lines if "=>" in line and str(package) not in line}
    assert outside <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}


def test_the_command_builds_and_runs_a_model(installed, folder):
    np.save(folder / "x.npy", np.ones((1, 8, 32, 32), np.float32))
    installed("kiln", "build", "m.onnx", "-o", "m.kiln", "--device", "cpu")
    installed("kiln", "run", "m.kiln", "--device", "cpu", "--input", "x=x.npy", "--output", "y=y.npy")
    assert np.load(folder / "y.npy")[0, 0, 5, 5] == pytest.approx(0.72, abs=1e-5)


@pytest.mark.skipif(not SYSTEM_LIBSTDCXX, reason="needs the system's C++ library")
@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("first", ["ctypes", "kiln, ctypes"])
def test_the_module_runs_beside_the_systems_cpp_library(installed, first, mode):
    load = f"import {first}; ctypes.CDLL({str(SYSTEM_LIBSTDCXX[-1])!r}, ctypes.{mode})"
    assert "missing.onnx" in installed("python", "-c", load + RUN)


@pytest.mark.parametrize("order", ["onnxruntime, onnx, kiln", "kiln, onnx, onnxruntime"])
def test_the_module_runs_beside_onnx_runtime(installed, order):
    borrow = f"import sys; sys.path.append({str(Path(np.__file__).parents[1])!r}); import {order}"
    assert "missing.onnx" in installed("python", "-c", borrow + RUN)


def test_the_stand_ins(installed, folder):
    assert "PASSED" in installed("trtexec", "--onnx=m.onnx", "--saveEngine=m.plan", "--skipInference")
    load = "trt.Runtime(trt.Logger()).deserialize_cuda_engine(open('m.plan', 'rb').read())"
    assert installed("python", "-c", f"import tensorrt as trt; print({load}.get_tensor_name(1))") == "y\n"
