"""A GPU that kiln cannot use: stand-ins for TensorRT fail with the remedy, and device=auto takes the CPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from small_models import AFFINE, save

import kiln

PATHS = [Path(kiln.__file__).parents[1], Path(__file__).parents[2] / "python/standin"]
SCRIPT = """import sys, kiln, tensorrt as trt
print(kiln.build(sys.argv[1], cache=False).device)
builder = trt.Builder(trt.Logger())
network, config = builder.create_network(), builder.create_builder_config()
config.set_flag(trt.BuilderFlag.DISABLE_COMPILATION_CACHE)
network.mark_output(network.add_softmax(network.add_input("x", trt.float32, (4,))).get_output(0))
sys.exit(builder.build_serialized_network(network, config) is None)"""


@pytest.fixture(
    scope="module",
    params=[
        (
            "libcuda.so.1",
            "int cuDriverGetVersion(int* version) { *version = 11040; return 0; }",
            "install NVIDIA's driver",
        ),
        ("libcuda.so.1", "int cuDriverGetVersion(int* version) { return 34; }", "stubs folder"),
        ("libnvrtc.so.13", "int nothing;", "install NVRTC"),
    ],
    ids=["old driver", "stub", "no NVRTC"],
)
def broken(request, tmp_path_factory):
    """An environment in which a library of that name and source is found first, and the remedy."""
    name, source, remedy = request.param
    compiler = shutil.which("x86_64-conda-linux-gnu-gcc") or shutil.which("cc")
    if compiler is None or ("nvrtc" in name and kiln.devices() == ["cpu"]):
        pytest.skip("needs a C compiler, and for NVRTC a GPU")
    library = tmp_path_factory.mktemp("broken") / name
    command = [compiler, "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    variables = {
        "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}",
        "PYTHONPATH": os.pathsep.join(map(str, PATHS)),
        "KILN_CACHE_DIR": str(library.parent),
    }
    return os.environ | variables, remedy


def test_python(broken, tmp_path):
    environment, remedy = broken
    command = [sys.executable, "-c", SCRIPT, save(AFFINE, tmp_path / "m.onnx")]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (result.stdout, result.returncode) == ("cpu\n", 1), result.stderr
    assert "using the CPU" in result.stderr
    assert result.stderr.count(remedy) == 2


def test_programs(broken, program, tmp_path):
    environment, remedy = broken
    model = save(AFFINE, tmp_path / "m.onnx")
    for name, *arguments in (["example_nvinfer_program", model, 1, 2, 3], ["trtexec", f"--onnx={model}"]):
        result = program(name, *arguments, env=environment, status=1)
        assert remedy in result.stdout + result.stderr
