"""Programs that were written for TensorRT, unchanged, on the tensorrt module. They need a GPU."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import kiln

pytestmark = pytest.mark.skipif("cuda:0" not in kiln.devices(), reason="needs a GPU")

CLASSIFIER = """<ir_version: 10, opset_import: ["" : 17]>
classifier (float[n, 3, h, w] x) => (float[n, 10] scores, float[n, 32, h, w] features) {
    wide = Conv<pads = [1, 1, 1, 1]>(x, first)
    active = Relu(wide)
    features = Conv<pads = [1, 1, 1, 1]>(active, second)
    pooled = GlobalAveragePool(features)
    flat = Flatten(pooled)
    logits = MatMul(flat, head)
    scores = Softmax(logits)
}"""
WEIGHTS = {"first": (32, 3, 3, 3), "second": (32, 32, 3, 3), "head": (32, 10)}
RANGE = "--trt-min-shapes x:[1,3,8,8] --trt-opt-shapes x:[2,3,32,32] --trt-max-shapes x:[4,3,64,64]"


@functools.cache
def installed(python, path):
    script = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))"
    return subprocess.check_output(
        [python, "-c", script], env=os.environ | {"PYTHONPATH": path}, text=True
    ).split()


@pytest.fixture
def client(tmp_path):
    """Runs a Python that has the client, and keeps the client off the network."""
    python = os.environ.get("KILN_TORCH_PYTHON", sys.executable)
    paths = [Path(kiln.__file__).parents[1], Path(__file__).parents[2] / "python/standin"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([*map(str, paths), os.environ.get("PYTHONPATH", "")]),
        "POLYGRAPHY_AUTOINSTALL_DEPS": "0",
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(tmp_path),
    }

    def run(package, *arguments):
        if package not in installed(python, environment["PYTHONPATH"]):
            pytest.skip(f"needs {package}")
        options = {"env": environment, "cwd": tmp_path, "text": True, "stderr": subprocess.STDOUT}
        result = subprocess.run([python, *arguments], stdout=subprocess.PIPE, check=False, **options)
        print(result.stdout)
        assert result.returncode == 0, result.stdout[-3000:]
        return result.stdout

    return run


@pytest.fixture
def polygraphy(client, tmp_path):
    model, random = onnx.parser.parse_model(CLASSIFIER), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        values = random.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, tmp_path / "dynamic.onnx")
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (2, 3, 32, 32), strict=True):
        axis.dim_value = size
    onnx.save(model, tmp_path / "fixed.onnx")
    main = "import sys; from polygraphy.tools._main import main; sys.argv[0] = 'polygraphy'; sys.exit(main())"
    return lambda command: client("polygraphy", "-c", main, *command.split())


@pytest.mark.parametrize(
    "options",
    [
        "fixed.onnx",
        "fixed.onnx --fp16 --atol 1e-2 --rtol 1e-2",
        f"dynamic.onnx {RANGE} --input-shapes x:[3,3,24,40]",
        "fixed.onnx --trt-outputs mark all --onnx-outputs mark all",
    ],
    ids=["fp32", "fp16", "dynamic", "every layer"],
)
def test_polygraphy_finds_the_outputs_of_onnx_runtime(polygraphy, options):
    printed = polygraphy(f"run {options} --trt --onnxrt")
    assert "Pass Rate: 100.00%" in printed
    assert "there is no GPU" not in printed


def test_polygraphy_inspects_networks_and_engines(polygraphy):
    network = polygraphy("inspect model dynamic.onnx --display-as trt --show layers attrs")
    assert "Op: LayerType.CONVOLUTION" in network
    polygraphy(f"convert dynamic.onnx {RANGE} --profiling-verbosity detailed -o model.engine")
    engine = polygraphy("inspect model model.engine --show layers")
    assert "min=(1, 3, 8, 8), opt=(2, 3, 32, 32), max=(4, 3, 64, 64)" in engine
    assert "Layer 0" in engine


@pytest.mark.parametrize(
    "options", ["yolo11n", "yolo11n half", "yolo11n half dynamic", "yolov3-tiny half dynamic"]
)
def test_ultralytics_predicts_as_with_pytorch(client, options):
    client("ultralytics", Path(__file__).with_name("yolo_export.py"), *options.split())
