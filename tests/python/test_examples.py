"""The C and C++ programs, which need a model or a file to work on."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import AFFINE, save

import kiln

ROOT = Path(__file__).resolve().parents[2]
COMPILER = Path(sys.prefix) / "bin/x86_64-conda-linux-gnu-g++"
LIBRARIES = Path(kiln.__file__).parents[2] / "lib"


def test_the_cpp_example(program, tmp_path):
    assert program("example_by_hand", tmp_path / "m.kiln").stdout.startswith("y = 3 0 0 1 on ")


def test_the_c_example(program, tmp_path):
    model = save(AFFINE, tmp_path / "m.onnx")
    assert program("example_run_model", model, 1, 2, 3).stdout == "output = 1 4 9\ntotal = 6\n"
    assert "1x2" in program("example_run_model", model, 1, 2, status=1).stderr


def test_the_example_that_upscales_a_picture(tmp_path):
    image = pytest.importorskip("PIL.Image")
    programs = LIBRARIES.with_name("bin")
    if (
        subprocess.run([programs / "kiln", "video", "--help"], capture_output=True, check=False).returncode
        != 0
    ):
        pytest.skip("needs FFmpeg's libraries")
    twice = """g (float[1, 3, h, w] x) => (float[1, 3, a, b] y) <float[4] scales = {1, 1, 2, 2}> {
        y = Resize(x, "", scales)
    }"""
    command = [
        sys.executable,
        ROOT / "examples/upscale_picture.py",
        save(twice, tmp_path / "m.onnx"),
        tmp_path / "both.png",
    ]
    subprocess.run(command, env=os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}, check=True)
    repeated, enlarged = np.hsplit(np.asarray(image.open(tmp_path / "both.png")), 2)
    np.testing.assert_array_equal(enlarged, repeated)


def test_the_c_interface(program, device, tmp_path):
    result = program("c_program", save(AFFINE, tmp_path / "m.onnx"), device, tmp_path / "m.kiln")
    assert result.stdout == f"kiln {kiln.__version__}\n"


def test_the_program_written_for_tensorrt(program, tmp_path):
    model = save(AFFINE, tmp_path / "m.onnx")
    assert program("example_nvinfer_program", model, 1, 2, 3).stdout == "output = 1 4 9\ntotal = 6\n"
    assert "1x2 is outside" in program("example_nvinfer_program", model, 1, 2, status=1).stderr


@pytest.mark.skipif(not (LIBRARIES / "libnvtx_recorder.so").exists(), reason="needs the C++ tests")
def test_a_run_is_an_nvtx_range(program, tmp_path):
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(LIBRARIES / "libnvtx_recorder.so")}
    result = program("example_nvinfer_program", save(AFFINE, tmp_path / "m.onnx"), 1, 2, 3, env=environment)
    assert "push Unnamed Network 0\npop\n" in result.stdout


@pytest.mark.skipif(not (ROOT / "examples/plugin/differences.cpp").exists(), reason="needs the sources")
def test_the_plugin_example_builds_outside_the_tree(device, tmp_path):
    compiler = [COMPILER, "-fPIC"] if device == "cpu" else ["nvcc", "-x", "cu", "-Xcompiler", "-fPIC"]
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    source = shutil.copy(ROOT / "examples/plugin/differences.cpp", tmp_path)
    library = tmp_path / f"{device}.so"
    options = ["-std=c++20", "-shared", "-I", ROOT / "include", "-L", LIBRARIES]
    subprocess.run([*compiler, *options, source, "-lkiln_core", "-o", library], check=True)
    assert (b"differences_kernel" in library.read_bytes()) == (device == "cuda")
    kiln.load_plugin_library(library)
    kiln.load_plugin_library(library)
    try:
        network = kiln.Network()
        network.mark_output(
            network.add("Differences", network.add_input("x", np.float32, [2, "n"]), name="y", lag=2)
        )
        x = np.arange(10, dtype=np.float32).reshape(2, 5) ** 2
        np.testing.assert_array_equal(
            kiln.build(network, device=device).run({"x": x})["y"], x[:, 2:] - x[:, :-2]
        )
    finally:
        assert kiln.unregister_plugin("Differences")
