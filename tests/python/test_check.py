"""kiln check, and the repair that kiln build makes with the same search."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from small_models import AFFINE, save

import kiln

PORTS = "(float[n, 32] x, float[32, 32] w, float[32, 32] centre, float[32, 32] small) => (float[n, 32] y)"
# The product `big` is far beyond f16, which only the data tell.
OVERFLOW = f"""overflow {PORTS} {{
    [first] a = Relu(x)
    ["it's big"] big = MatMul(a, w)
    [shrink] b = MatMul(big, small)
    [squash] c = Softsign(b)
    [last] y = MatMul(c, w)
}}"""
# f16 cannot tell x from its mean.
CANCELLATION = f"""cancellation {PORTS} {{
    [centring] a = MatMul(x, centre)
    [first] b = Relu(a)
    [last] y = MatMul(b, w)
}}"""
RANDOM = np.random.default_rng(0)
INPUTS = {
    "x": 500 + RANDOM.random((64, 32), np.float32),
    "w": 100 + RANDOM.random((32, 32), np.float32),
    "centre": 32 * np.eye(32, dtype=np.float32) - 1,
    "small": np.eye(32, dtype=np.float32) / 1024,
}


@pytest.fixture
def narrow(cli, device):
    """The options for real f16 arithmetic, which the CPU only emulates."""
    np.savez("inputs.npz", **INPUTS)
    return f"--device {device} --precision fp16" + " --knob emulate-narrow=1" * (device == "cpu")


@pytest.mark.parametrize(
    ("model", "layer", "cause"),
    [(OVERFLOW, "it's big", "overflow"), (CANCELLATION, "centring", "lost precision")],
    ids=["overflow", "cancellation"],
)
def test_the_bad_layer_is_named_and_the_fix_works(cli, narrow, model, layer, cause):
    save(model, "m.onnx")
    check = f"check m.onnx -i inputs.npz {narrow}"
    report = json.loads(cli(check + " --json", status=1).stdout)
    assert (report["passed"], report["layer"]) == (False, layer)
    assert report["cause"].startswith(cause)
    assert "last" not in report["fix"]
    assert report["fix"] in cli(check, status=1).stdout
    assert "passed" in cli(*shlex.split(check + report["fix"].removeprefix("add"))).stdout


@pytest.mark.parametrize(
    ("options", "warns"),
    [("", False), ("--precision fp16", True), ("--precision fp16 --knob emulate-narrow=1", False)],
)
def test_the_cpu_says_when_it_does_not_stand_for_a_gpu(cli, options, warns):
    save(AFFINE, "m.onnx")
    assert ("rounds less than a GPU" in cli(f"check m.onnx --device cpu {options}").stderr) == warns


def test_a_saved_engine_is_checked_against_its_model(cli, narrow, device):
    save(OVERFLOW, "m.onnx")
    cli(f"build m.onnx {narrow}")
    check = f"check m.kiln --device {device} -i inputs.npz"
    assert "add --onnx" in cli(check, status=1).stderr
    assert "goes wrong is 'it's big'" in cli(check + " --onnx m.onnx", status=1).stdout


def test_build_repairs_what_the_samples_break(cli, narrow, device):
    save(OVERFLOW, "m.onnx")
    assert "it's big" in cli(f"build m.onnx {narrow} --sample-inputs inputs.npz --max-error 0.005").stderr
    engine = kiln.load("m.kiln", device=device)
    assert "last" not in engine.settings.values()
    fewer = INPUTS | {"x": INPUTS["x"][:3]}
    assert_allclose(engine.run(fewer)["y"], kiln.build("m.onnx", tf32=False).run(fewer)["y"], rtol=0.005)


def test_build_meets_the_limit_on_every_sample_of_a_folder(cli, narrow, device):
    save(OVERFLOW, "m.onnx")
    Path("samples").mkdir()
    for name, scale in [("a-harmless", 1e-3), ("b-overflows", 1)]:
        np.savez(f"samples/{name}.npz", **INPUTS | {"x": INPUTS["x"] * np.float32(scale)})
    repair = f"build m.onnx {narrow} --max-error 0.005 --sample-inputs samples"
    assert "repaired" not in cli(repair + "/a-harmless.npz").stderr
    assert "it's big" in cli(repair).stderr
    cli(f"check m.kiln --onnx m.onnx --device {device} -i inputs.npz --max-error 0.005")


def test_build_refuses_a_limit_that_it_cannot_meet(cli, narrow):
    save(CANCELLATION, "m.onnx")
    result = cli(
        f"build m.onnx {narrow} --io-type fp16 --sample-inputs inputs.npz --max-error 0.005", status=1
    )
    assert "leave out --io-type" in result.stderr
    assert not Path("m.kiln").exists()


@pytest.mark.parametrize(
    ("measure", "loss"),
    [
        ("relative", 2 / 30**0.5),
        ("l0", 1 / 3),
        ("l1", 2 / 3),
        ("l2", 4 / 3),
        ("linf", 2),
        ("cosine", 1 - 20 / 420**0.5),
    ],
)
def test_references_are_compared_by_each_measure(cli, measure, loss):
    save(AFFINE, "m.onnx")
    np.save("x.npy", np.ones((1, 3)))
    np.float32([1, 2, 5]).tofile("y.raw")
    check = f"check m.onnx -i x.npy --reference output=y.raw --measure {measure} --json --max-error"
    assert json.loads(cli(f"{check} {loss * 1.01}").stdout)["outputs"][0]["loss"] == pytest.approx(loss)
    assert "precision is not the cause" in json.loads(cli(f"{check} {loss * 0.99}", status=1).stdout)["cause"]


def test_nan_never_passes(cli):
    save(AFFINE, "m.onnx")
    np.save("x.npy", np.float32([[1, np.nan, 1]]))
    assert "it holds NaN" in cli("check m.onnx -i x.npy --max-error 1e9", status=1).stdout
