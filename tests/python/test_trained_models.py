"""Trained models from end to end, against ONNX Runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import minilm
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from skimage import data

import kiln

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(kiln.__file__).parents[2]
needs_downloads = pytest.mark.skipif(BUILD == ROOT, reason="a bundle downloads nothing")

UPSCALER_RANGE = "input=1x3x16x16:1x3x1080x1920:1x3x1080x1920"
UPSCALER_REACH = 18  # pixels on each side that an output depends on
# The shapes that each model is run at.
MODELS = {
    "mnist": [(1, 1, 28, 28)],
    "SqueezeNet_fp16": [(1, 3, 224, 224)],
    "super_resolution": [(1, 1, 224, 224), (2, 1, 224, 224)],
    "version-RFB-320": [(1, 3, 240, 320)],
    "yunet_n_dynamic": [(1, 3, 320, 320), (2, 3, 32, 96)],
}


def onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = min(len(os.sched_getaffinity(0)), 4)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def photograph(batch, channels, height, width):
    pictures = [Image.fromarray(data.astronaut()), Image.fromarray(data.coffee())][:batch]
    pixels = np.stack([picture.resize((width, height), Image.LANCZOS) for picture in pictures])
    return pixels.transpose(0, 3, 1, 2)[:, :channels] / np.float32(255)


def psnr(got, want):
    assert got.shape == want.shape
    return -10 * np.log10(np.mean(np.square(got.astype(np.float64) - want)) + 1e-20)


def assert_outputs_match(got, want, narrow):
    """The tolerances are those of the conversion cases."""
    assert list(got) == list(want)
    for name, expected in want.items():
        tolerance = (
            {"rtol": 0, "atol": 0.02 * np.abs(expected).max()} if narrow else {"rtol": 1e-3, "atol": 1e-4}
        )
        np.testing.assert_allclose(got[name], expected, strict=True, err_msg=name, **tolerance)


@pytest.fixture(scope="module")
def upscaler(shared):
    return shared / "models/realesr-animevideov3.onnx"


@pytest.fixture(scope="module")
def upscaler_engine(program, upscaler, tmp_path_factory):
    """One file, built on the best device here, that the tests run on every device."""
    path = tmp_path_factory.mktemp("engine") / "up.kiln"
    program("kiln", "build", upscaler, "-o", path, "--precision", "fp16", "--shape", UPSCALER_RANGE)
    return path


def test_a_photograph_is_upscaled(cli, upscaler, upscaler_engine, device):
    photo = data.astronaut()[30:222, 130:330]
    Image.fromarray(photo).save("photo.png")
    cli(
        "run", upscaler_engine, "--device", device, "--input", "input=photo.png", "--output", "output=big.png"
    )
    want = onnx_runtime(upscaler)({"input": photo.transpose(2, 0, 1)[None] / np.float32(255)})["output"]
    assert psnr(np.asarray(Image.open("big.png")) / 255, want[0].transpose(1, 2, 0).clip(0, 1)) >= 50


def test_the_upscaler_takes_every_size_in_its_range(upscaler, upscaler_engine, device):
    engine, reference = kiln.load(upscaler_engine, device=device), onnx_runtime(upscaler)
    for size in [(16, 16), (17, 33), (31, 127), (19, 128), (97, 129), (16, 1920), (1080, 16)]:
        inputs = {"input": photograph(1, 3, *size)}
        assert psnr(engine.run(inputs)["output"], reference(inputs)["output"]) >= 50, size
    for size in [(15, 16), (1081, 16)]:
        with pytest.raises(kiln.Error, match="outside"):
            engine.run({"input": photograph(1, 3, *size)})


def test_the_upscaler_with_fp16_sums(upscaler, device):
    if device == "cpu":
        pytest.skip("only a GPU has them")
    knobs = {"architecture": "sm_89", "half_sums": 1}
    inputs = {"input": photograph(1, 3, 192, 256)}
    engine = kiln.build(upscaler, device=device, precision="fp16", knobs=knobs)
    decibels = psnr(engine.run(inputs)["output"], onnx_runtime(upscaler)(inputs)["output"])
    print(f"{decibels:.1f} dB")
    assert decibels >= 50


def test_the_upscaler_at_its_largest_size(upscaler, upscaler_engine, device):
    if device == "cpu" and len(os.sched_getaffinity(0)) < 8:
        pytest.skip("2.6 TFLOP are too many for so few cores")
    x = photograph(1, 3, 1080, 1920)
    got = kiln.load(upscaler_engine, device=device).run({"input": x})["output"]
    for first, last in [(0, 24), (530, 554), (1056, 1080)]:
        start = max(first - UPSCALER_REACH, 0)
        band = onnx_runtime(upscaler)({"input": x[:, :, start : last + UPSCALER_REACH]})["output"]
        assert (
            psnr(got[:, :, 4 * first : 4 * last], band[:, :, 4 * (first - start) : 4 * (last - start)]) >= 50
        )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", MODELS)
def test_vision_models_match(name, precision, shared, device):
    path = shared / f"models/{name}.onnx"
    engine, reference = kiln.build(path, device=device, precision=precision, tf32=False), onnx_runtime(path)
    (port,) = engine.inputs
    white = 255 if name in ("yunet_n_dynamic", "SqueezeNet_fp16") else 1
    faint = {}
    for shape in MODELS[name]:
        inputs = {port.name: (photograph(*shape) * white).astype(port.dtype)}
        got, want = engine.run(inputs), reference(inputs)
        if (name, precision, device) == ("yunet_n_dynamic", "fp16", "cuda") and shape[0] == 1:
            faint = {output: (got.pop(output), want.pop(output)) for output in ("obj_8", "obj_32")}
        assert_outputs_match(got, want, "fp16" in precision + name)
    for output, (scores, wanted) in faint.items():
        try:
            assert_outputs_match({output: scores}, {output: wanted}, narrow=True)
        except AssertionError:
            np.testing.assert_allclose(scores, wanted, rtol=0, atol=1e-3)
            pytest.xfail(f"{output} is all near zero, and fp16 is about 2% off there: see docs/precision.md")


@pytest.fixture(scope="module", params=[pytest.param("trained", marks=needs_downloads), "seeded"])
def minilm_file(request, tmp_path_factory):
    if request.param == "trained":
        return minilm.download()
    skeleton = onnx.load(ROOT / "data/minilm-skeleton.onnx") if BUILD == ROOT else minilm.skeleton()
    path = tmp_path_factory.mktemp("minilm") / "seeded.onnx"
    onnx.save(minilm.with_seeded_weights(skeleton), path)
    return path


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_minilm_matches_at_any_batch_and_length(minilm_file, precision, device):
    engine = kiln.build(minilm_file, device=device, precision=precision, tf32=False)
    reference = onnx_runtime(minilm_file)
    random = np.random.default_rng(0)
    for shape in [(1, 1), (1, 7), (3, 33), (2, 130)]:
        lengths = random.integers(1, shape[1], (shape[0], 1), endpoint=True)
        inputs = {
            "input_ids": random.integers(0, 30522, shape),
            "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
            "token_type_ids": random.integers(0, 2, shape),
        }
        assert_outputs_match(engine.run(inputs), reference(inputs), precision == "fp16")


@needs_downloads
def test_minilm_needs_no_inputs_to_be_timed(cli):
    assert json.loads(cli("bench", minilm.download(), "--seconds", 0, "--json").stdout)["median_ms"] > 0


@needs_downloads
def test_the_demo_finds_the_answer():
    command = [sys.executable, ROOT / "examples/rank_sentences.py"]
    output = subprocess.check_output(
        command, text=True, env=os.environ | {"PYTHONPATH": str(BUILD / "python")}
    )
    assert "Stoneware is fired" in output.splitlines()[1]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_89", "sm_90a", "sm_120"])
@pytest.mark.parametrize(
    "name", ["realesr-animevideov3", *MODELS, pytest.param("minilm", marks=needs_downloads)]
)
def test_kernels_compile_without_the_gpu(name, architecture, request):
    path = (
        minilm.download() if name == "minilm" else request.getfixturevalue("shared") / f"models/{name}.onnx"
    )
    engine = kiln.build(path, device="cpu", precision="fp16", level=0, architectures=[architecture])
    assert any(architecture in target for target in engine.targets)
    assert b"\x7fELF" in engine.serialize()
