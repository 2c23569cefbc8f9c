"""Calibration, weight-only precisions and pruning, through each interface."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx_models import noise, parse
from PIL import Image
from trt_programs import Buffer, Program, run

import kiln
import tensorrt as trt

SAME = "<pads=[1, 1, 1, 1]>"
PICTURE = "float[n, 3, h, w] x"
STEM = f"s = Conv {SAME} (x, first) a = Relu(s)"


def filters(outputs, inputs, taps=3):
    return noise(outputs, inputs, taps, taps) * np.float32(2 / np.sqrt(inputs * taps * taps))


WEIGHTS = {
    "first": filters(32, 3),
    "same": filters(32, 32),
    "point": filters(32, 32, 1),
    "joined": filters(16, 64),
    "half": filters(24, 16),
    "up": filters(32, 16, 2),
    "bias": noise(32),
    "slopes": noise(32, 1, 1),
    "halves": [16, 16],
    "twice": np.float32([1, 1, 2, 2]),
    "wide": noise(64, 128) / 4,
    "back": noise(128, 64) / 4,
    "gain": noise(64) + 1,
}
# The inputs, the layers, and how many of the products are quantised.
MODELS = {
    "residual": (PICTURE, f"{STEM} b = Conv {SAME} (a, same, bias) c = Add(b, a) y = Conv(c, point)", 2),
    "shortcut": (PICTURE, f"{STEM} b = Conv {SAME} (a, same, bias) c = Conv(a, point) y = Add(b, c)", 2),
    "dense": (
        PICTURE,
        f"{STEM} b = Conv {SAME} (a, same) c = PRelu(b, slopes) d = Concat <axis=1> (a, c)"
        " y = Conv(d, joined)",
        2,
    ),
    "split": (
        PICTURE,
        f"{STEM} b, c = Split <axis=1> (a, halves) y0 = Conv(c, half) y1 = Sigmoid(b)",
        1,
    ),
    "pooled": (
        PICTURE,
        f"s = Conv {SAME} (x, first) p = MaxPool <kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]> (s)"
        " y0 = Conv(p, same) y1 = Neg(s)",
        1,
    ),
    "upsampled": (PICTURE, f'{STEM} u = Resize(a, "", twice) y = Conv {SAME} (u, same)', 1),
    "transposed": (PICTURE, f"{STEM} y = ConvTranspose <strides=[2, 2]> (a, up)", 1),
    "transformer": (
        "float[n, h, 64] x",
        "a = LayerNormalization(x, gain) b = MatMul(a, wide) c = Gelu(b) d = MatMul(c, back) y = Add(a, d)",
        2,
    ),
}


def model_of(inputs, body, **more):
    weights = {
        name: value
        for name, value in WEIGHTS.items()
        if name in body.replace(",", " ").replace(")", " ").split()
    }
    return parse(inputs, body, **weights | more)


def named(name):
    return model_of(*MODELS[name][:2])


def inputs_for(name, seed, batch=4):
    shape = (batch, 24, 64) if name == "transformer" else (batch, 3, 12, 10)
    return {"x": np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)}


SAMPLES = [inputs_for("residual", seed) for seed in range(3)]
UNSEEN = inputs_for("residual", 9)


def build(model, device="cpu", **settings):
    knobs = {"emulate-narrow": 1} if device == "cpu" and settings.get("precision") == "fp8" else {}
    return kiln.build(model, device=device, level=0, knobs=knobs, **settings)


def error_of(engine, model, inputs):
    got, wanted = engine.run(inputs), build(model).run(inputs)
    return max(kiln.loss(got[name], wanted[name]) for name in wanted)


@pytest.mark.parametrize(("precision", "least", "most"), [("int8", 0.002, 0.03), ("fp8", 0.01, 0.08)])
@pytest.mark.parametrize("name", MODELS)
def test_calibrated_layers_round_and_no_more(name, precision, least, most, device):
    model, sample = named(name), inputs_for(name, 0, batch=32)
    engine = build(model, device, precision=precision, samples=sample)
    assert engine.quantization.quantized_layers == MODELS[name][2]
    assert engine.quantization.error == pytest.approx(error_of(engine, model, sample), rel=0.02)
    assert least < error_of(engine, model, inputs_for(name, 9)) < most


def test_upsampling_is_folded_before_the_weights_are_rounded():
    engine = build(named("upsampled"), precision="int8", samples=SAMPLES, shapes={"x": (1, 3, 64, 64)})
    unfolded = 2 * 128 * 128 * WEIGHTS["same"].size
    assert max(layer.flops for layer in engine.layers) < unfolded / 2


def test_each_channel_has_its_own_scale():
    uneven = np.float32(np.geomspace(1, 100, 32))
    model = model_of(
        PICTURE,
        f"{STEM} y = Conv(a, point)",
        first=WEIGHTS["first"] * uneven[:, None, None, None],
        point=WEIGHTS["point"] / uneven[:, None, None],
    )
    engine = build(model, precision="int8", samples=SAMPLES)
    by_tensor = b"\n".join(line for line in engine.quantization.cache.split(b"\n") if b"kiln" not in line)
    coarse = build(model, precision="int8", calibration_cache=by_tensor)
    assert error_of(engine, model, UNSEEN) < error_of(coarse, model, UNSEEN) / 3


def limit_in(cache, tensor):
    scales = dict(line.rsplit(": ", 1) for line in cache.decode().splitlines()[1:])
    return 127 * struct.unpack(">f", bytes.fromhex(scales[tensor]))[0]


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [
        ({}, 49.99, 50.01),
        ({"calibration": "percentile", "percentile": 95}, 1.9, 2.02),
        ({"calibration": "entropy"}, 3, 8),
    ],
)
def test_methods_treat_an_outlier_as_they_should(settings, least, most):
    x = np.random.default_rng(0).standard_normal((1000, 64), np.float32)
    x[5, 7] = -50
    model = model_of("float[n, 64] x", "y = MatMul(x, wide)")
    assert (
        least < limit_in(build(model, precision="int8", samples=x, **settings).quantization.cache, "x") < most
    )


def test_the_cache_and_the_engine_file_keep_the_ranges(tmp_path):
    model = named("shortcut")
    engine = build(model, precision="int8", samples=SAMPLES, refittable=True)
    saved = tmp_path / "ranges"
    saved.write_bytes(b"\xef\xbb\xbf" + engine.quantization.cache.replace(b"\n", b" \r\n\r\n"))
    again = build(model, precision="int8", calibration_cache=saved, shapes={"x": UNSEEN["x"].shape})
    loaded = kiln.load(engine.serialize(), device="cpu")
    assert again.quantization.error is None
    assert loaded.quantization == engine.quantization
    for other in (again, loaded):
        assert_array_equal(other.run(UNSEEN)["y"], engine.run(UNSEEN)["y"])


def test_a_refit_rounds_the_new_weights_with_the_old_ranges(device):
    inputs, body, _ = MODELS["residual"]
    engine = build(named("residual"), device, precision="int8", samples=SAMPLES, refittable=True)
    engine.refit({"point": -3 * WEIGHTS["point"]})
    assert (engine.quantization.quantized_layers, engine.quantization.error) == (2, None)
    assert 0.002 < error_of(engine, model_of(inputs, body, point=-3 * WEIGHTS["point"]), UNSEEN) < 0.03


@pytest.mark.parametrize("shape", [(1, 3, 12, 10), (5, 3, 12, 10), (1, 3, 40, 40)])
def test_samples_need_not_have_the_engines_shape(shape):
    model, rows = named("residual"), np.concatenate([sample["x"] for sample in SAMPLES])
    wanted = limit_in(build(model, precision="int8", samples=SAMPLES).quantization.cache, "c")
    for samples in (rows, list(rows)):
        engine = build(model, precision="int8", samples=samples, shapes={"x": shape})
        assert engine.inputs[0].shape == shape
        assert limit_in(engine.quantization.cache, "c") == pytest.approx(wanted, rel=1e-5)
        assert 0 < engine.quantization.error < 0.03


def test_a_loader_may_reuse_its_memory():
    def loader(memory):
        for sample in SAMPLES:
            memory[...] = sample["x"]
            yield memory
        memory[...] = np.nan

    caches = [
        build(named("residual"), precision="int8", samples=samples).quantization.cache
        for samples in (SAMPLES, loader(UNSEEN["x"].copy()))
    ]
    assert caches[0] == caches[1]


def test_a_limit_keeps_the_sensitive_layer_wide(device):
    """The third product reads small differences between large numbers."""
    rotation = np.float32(np.linalg.qr(noise(64, 64))[0])
    body = (
        "a = MatMul(x, turn) b = MatMul(a, turn) c = Add(b, offset) d = MatMul(c, turn) e = Sub(d, turned)"
        " y = MatMul(e, turn)"
    )
    offset = np.full(64, 40, np.float32)
    model = parse("float[n, 64] x", body, turn=rotation, offset=offset, turned=offset @ rotation)
    x = noise(256, 64)
    assert build(model, device, precision="int8", samples=x).quantization.error > 0.1
    engine = build(model, device, precision="int8", samples=x, max_error=0.07)
    assert engine.quantization.quantized_layers == 3
    assert error_of(engine, model, {"x": x}) <= 0.07
    with pytest.raises(kiln.Error, match="cannot be met: with no layer quantised"):
        build(model, device, precision="int8", samples=x, max_error=1e-6)


def test_wide_layers_stay_wide():
    for settings in ({"keep_wide": ["b"]}, {"layer_precisions": {"y": "fp16"}}):
        engine = build(named("residual"), precision="int8", samples=SAMPLES, **settings)
        assert engine.quantization.quantized_layers == 1


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("int8-weights", 1e-3, 0.01), ("int4-weights", 0.05, 0.1)]
)
@pytest.mark.parametrize("depth", [256, 100])
def test_weights_alone_need_no_samples(precision, least, most, depth, device):
    model = parse(f"float[n, {depth}] x", "y = MatMul(x, w)", w=noise(depth, 128))
    engine = build(model, device, precision=precision)
    assert (engine.quantization.quantized_layers, engine.quantization.error) == (1, None)
    assert least < error_of(engine, model, {"x": noise(5, depth)}) < most


def test_pruning_keeps_the_two_largest_of_four(device):
    w = np.tile(np.float32([1, -3, 2, 0.5, 4, 4, 4, -4, 0, 0, 0, 7]), 2)[:22, None].repeat(3, 1)
    engine = build(parse("float[n, 22] x", "y = MatMul(x, w)", w=w), device, prune=True, tf32=False)
    kept = np.tile([0, -3, 2, 0, 4, 4, 0, 0, 0, 0, 0, 7], 2)[:22]
    assert_array_equal(engine.run({"x": np.eye(22, dtype=np.float32)})["y"][:, 1], kept)


X = SAMPLES[0]["x"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "kiln does not invent them"),
        ({"samples": []}, "there are no samples"),
        ({"samples": X[:0]}, "sample 1: it is empty"),
        ({"samples": [X, X[:, :2]]}, "sample 2: .*'x'"),
        ({"samples": {"z": X}}, "no value for input 'x'"),
        ({"samples": {"x": X, "z": X}}, "no input 'z'"),
        ({"samples": X.astype(np.uint8)}, "is u8, but the model takes f32"),
        ({"samples": X * np.float32("inf")}, "NaN or infinity"),
        ({"samples": np.sign(X) * np.float32(3e38)}, "on the sample inputs, layer '.' meets NaN or infinity"),
        ({"samples": X, "calibration": "mean"}, "not a method"),
        ({"samples": X, "calibration": "percentile", "percentile": 101}, "percentile 101"),
        ({"samples": X, "precision": "int9"}, "not a precision"),
        ({"samples": X, "precision": "fp8", "architectures": ["sm_80"]}, "has no FP8"),
        ({"samples": X, "precision": "fp8"}, "CPU .* has no FP8"),
        ({"samples": X, "precision": "fp16", "max_error": 0.1}, "needs a build that quantises"),
        ({"calibration_cache": b"TRT-1\na: 3c000000", "max_error": 0.1}, "needs sample inputs"),
        ({"calibration_cache": b""}, "is empty"),
        ({"calibration_cache": "nowhere"}, "cannot read nowhere"),
        ({"calibration_cache": b"a: 3c000000"}, "line 1 .* not a heading"),
        ({"calibration_cache": b"TRT-1\n\na 3c000000"}, "line 3 .* not of the form"),
        ({"calibration_cache": b"TRT-1\na: 0.5"}, "line 2 .* hexadecimal"),
        ({"calibration_cache": b"TRT-1\na: 3c01"}, "line 2 .* cut short"),
        ({"calibration_cache": b"TRT-1\na: 7fc00000"}, "not a finite number"),
        ({"calibration_cache": b"TRT-1\nother:0: 3c000000"}, "none of the model's layers"),
        ({"calibration_cache": b"TRT-1\nkiln -3c00000000000000 b: 3c000000"}, "1 channels, but it has 32"),
    ],
)
def test_bad_settings_and_samples_are_explained(settings, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.build(named("residual"), device="cpu", **{"precision": "int8"} | settings)


def test_the_commands_calibrate_on_a_folder_of_pictures(cli, program):
    onnx.save(model_of("float[2, 3, 12, 12] x", MODELS["residual"][1]), "m.onnx")
    Path("pictures/more").mkdir(parents=True)
    for seed, name in enumerate(["a.png", "more/b.JPG", "c.png"]):
        pixels = np.random.default_rng(seed).integers(0, 256, (20 + seed, 30, 3), np.uint8)
        Image.fromarray(pixels).save(f"pictures/{name}")
    for name in ("labels.txt", "._a.png"):
        Path("pictures", name).write_text("no picture")
    build_line = "build m.onnx --level 0 --precision int8 --calibration-cache ranges"

    result = cli(f"{build_line} --sample-inputs pictures --resize stretch --json")
    report = json.loads(result.stdout)["quantization"]
    assert (report["layers"], report["quantized_layers"]) == (3, 2)
    assert 0 < report["error"] < 0.03
    assert result.stderr.count("the picture enters") == 1
    assert f"{report['error']:.3g} on the samples" in cli("inspect m.kiln").stdout
    ranges = Path("ranges").read_bytes()
    assert "not measured" in cli(build_line).stdout
    assert Path("ranges").read_bytes() == ranges
    assert "passed" in cli("check m.kiln --onnx m.onnx --random x=0.4:0.6 --max-error 0.05").stdout
    assert "int8 is too coarse" in cli("check m.kiln --onnx m.onnx --max-error 0.002", status=1).stdout

    for flags, quantized in [
        ("--int8 --calib=ranges", True),
        ("--best --calib=ranges", True),
        ("--int8", False),
    ]:
        output = program("trtexec", "--onnx=m.onnx", "--saveEngine=t.kiln", "--skipInference", *flags.split())
        assert (kiln.load("t.kiln").quantization is not None) == quantized
        assert ("kiln invents none" in output.stdout + output.stderr) != quantized


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--precision int8", "does not invent"),
        ("--precision int8 --sample-inputs empty", "holds no samples"),
        ("--precision int8 --calibration-cache nowhere", "nowhere"),
        ("--precision int8 --sample-inputs x.npy -o x.npy", "would be overwritten"),
        ("--precision int8 --sample-inputs x.npy --calibration-cache m.kiln", "written twice"),
        ("--precision fp16 --sample-inputs x.npy", "no use in this build"),
    ],
)
def test_the_command_explains_what_it_refuses(cli, options, message):
    onnx.save(named("residual"), "m.onnx")
    np.save("x.npy", X)
    Path("empty").mkdir()
    assert message in cli(f"build m.onnx {options}", status=1).stderr


class Calibrator(trt.IInt8EntropyCalibrator2):
    """Gives every batch at one address."""

    def __init__(self, samples, cache=None):
        trt.IInt8EntropyCalibrator2.__init__(self)
        self.left, self.cache = list(samples), cache
        self.memory = Buffer(X)

    def get_batch(self, names):
        assert names == ["x"]
        batch = self.left.pop()["x"] if self.left else np.full_like(X, np.nan)
        if self.memory.on_gpu is None:
            self.memory.array[...] = batch
        else:
            self.memory.on_gpu.set(batch)
        return None if np.isnan(batch).any() else [self.memory.pointer]

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


def test_a_tensorrt_calibrator_gives_batches_or_a_cache():
    model = named("residual")

    def program_with(calibrator):
        program = Program()
        assert trt.OnnxParser(program.network, program.log).parse(model.SerializeToString())
        program.profile("x", (1, 3, 8, 8), X.shape, X.shape)
        program.config.set_flag(trt.BuilderFlag.INT8)
        program.config.int8_calibrator = calibrator
        return program

    first = Calibrator(SAMPLES)
    (y,) = run(program_with(first).engine().create_execution_context(), **UNSEEN)
    assert first.cache.startswith(b"TRT-")
    assert 0.002 < kiln.loss(y, build(model).run(UNSEEN)["y"]) < 0.05
    (again,) = run(program_with(Calibrator([], first.cache)).engine().create_execution_context(), **UNSEEN)
    assert_array_equal(again, y)
    empty = program_with(Calibrator([]))
    assert empty.plan() is None
    assert "neither a cache nor any batch" in empty.log.take()
