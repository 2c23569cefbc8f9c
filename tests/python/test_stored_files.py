"""Files that earlier releases wrote still open, and mean the same. Never cure a failure by new files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from mutations import model_of
from onnx_models import FP16_TOLERANCE, assert_same, build
from stored_files import CONV_NET, DENSE, EIGHT_BIT_TOLERANCE, ENGINES, offset_plugin, runs_in

import kiln

VERSIONS = sorted((Path(__file__).parents[1] / "stored").iterdir())
CACHES = {"timing": kiln.TimingCache, "kernel": kiln.KernelCache}


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request):
    return request.param


def check_results(engine, arrays, name, **tolerance):
    runs = runs_in(arrays, name)
    assert runs
    for inputs, wanted in runs:
        assert_same(list(engine.run(inputs).values()), wanted, **tolerance)


def results_in(folder):
    with np.load(folder / "results.npz") as arrays:
        return dict(arrays)


def test_the_format_of_this_release_is_among_those_stored():
    version = int.from_bytes(build(model_of(DENSE)).serialize()[8:16], "little")
    assert [folder.name for folder in VERSIONS] == [f"v{number + 1}" for number in range(version)]


@pytest.mark.parametrize("name", ENGINES)
def test_an_engine_gives_its_results(stored, device, name):
    with offset_plugin():
        engine = kiln.load(stored / f"{name}.kiln", device=device, level=0)
        assert name == "deferred" or "cuda sm_90a" in engine.targets
        check_results(engine, results_in(stored), name, **ENGINES[name].tolerance)


def test_an_engine_keeps_its_description(stored):
    conv, transformer = (
        kiln.load(stored / f"{name}_fp16.kiln", device="cpu") for name in ("conv", "transformer")
    )
    assert (conv.metadata, conv.settings["precision"]) == ({"labels": "a,b"}, "f16")
    assert transformer.profiles == [{"x": ((1, 1, 32), (2, 9, 32), (2, 16, 32))}]
    assert kiln.load(stored / "channels_last.kiln", device="cpu").outputs[0].format == "hwc"
    assert kiln.load(stored / "conv_int8.kiln", device="cpu").quantization.quantized_layers > 0


def test_an_engine_can_be_refitted(stored, device):
    stripped = kiln.load(stored / "stripped.kiln", device=device, level=0)
    stripped.refit(DENSE.weights)
    check_results(stripped, results_in(stored), "refittable")

    engine = kiln.load(stored / "refittable.kiln", device=device, level=0)
    engine.refit({"w2": -DENSE.weights["w2"]})
    [(inputs, [wanted])] = runs_in(results_in(stored), "refittable")
    assert_same(engine.run(inputs)["y"], -wanted)


def test_ops_and_attributes_keep_their_meaning(stored):
    with np.load(stored / "operators.npz") as archive:
        arrays = dict(archive)
    names = [key.removesuffix("/engine") for key in arrays if key.endswith("/engine")]
    assert len(names) >= 50
    for name in names:
        print(name)
        check_results(kiln.load(arrays[f"{name}/engine"].tobytes(), device="cpu", level=0), arrays, name)


@pytest.mark.parametrize("kind", CACHES)
def test_a_saved_cache_serves_a_build(stored, device, kind):
    cache = CACHES[kind]()
    cache.merge((stored / f"{kind}.cache").read_bytes())
    assert len(cache) > 0
    engine = build(model_of(CONV_NET), device, level=1, precision="fp16", **{f"{kind}_cache": cache})
    check_results(engine, results_in(stored), "conv_fp16", **FP16_TOLERANCE)


def test_a_disk_cache_serves_a_build(stored, device, tmp_path, monkeypatch, capfd):
    folder = shutil.copytree(stored / "disk_cache", tmp_path / "cache")
    (folder / "v1").chmod(0o700)
    monkeypatch.setenv("KILN_CACHE_DIR", str(folder))
    engine = build(model_of(CONV_NET), device, level=1, precision="fp16")
    check_results(engine, results_in(stored), "conv_fp16", **FP16_TOLERANCE)
    assert "cache" not in capfd.readouterr().err


def test_a_calibration_cache_serves_a_build(stored):
    engine = build(model_of(CONV_NET), precision="int8", calibration_cache=stored / "calibration.cache")
    assert engine.quantization.quantized_layers > 0
    check_results(engine, results_in(stored), "conv_int8", **EIGHT_BIT_TOLERANCE)


@pytest.mark.parametrize("kind", CACHES)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"cache 1\n", b"cache 99\n", "from a newer kiln: its format is version 99"),
        (b"cache 1\n", b"cache 1\n0", "is damaged"),
        (b"kiln", b"oven", "not a .* cache of kiln's"),
    ],
)
def test_a_cache_that_cannot_be_read_is_named(kind, old, new, message):
    with pytest.raises(kiln.Error, match=message):
        CACHES[kind]().merge((VERSIONS[0] / f"{kind}.cache").read_bytes().replace(old, new, 1))
