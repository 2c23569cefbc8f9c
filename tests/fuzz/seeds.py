"""Writes each fuzzer's first inputs, made from the project's own tests: seeds.py FOLDER"""

import hashlib
import io
import re
import sys
from pathlib import Path

import numpy as np

import kiln

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS / "python"))

import mutations
import onnx_models
import stored_files

LARGEST = 8192


def keep(fuzzer, data):
    path = Path(sys.argv[1], fuzzer, hashlib.sha1(data).hexdigest())
    path.parent.mkdir(parents=True, exist_ok=True)
    if len(data) <= LARGEST:
        path.write_bytes(data)


def keep_models():
    for form in mutations.all_forms():
        model = mutations.model_of(form)
        keep("onnx", model.SerializeToString())
        for refittable in (False, True):  # the one holds a graph, and the other a network
            engine = onnx_models.build(model, refittable=refittable).serialize()
            keep("engine", engine)
            graph = re.search(rb"(symbol|input) [ -~\n]*\noutput .*\n", engine)
            keep("text", graph[0] if graph else b"")


def keep_mutants():
    """These have extreme numbers in their attributes, which a fuzzer takes long to hit upon."""
    forms = list(mutations.all_forms())
    for seed in range(40_000):
        keep("onnx", mutations.mutant(forms, seed)[0].SerializeToString())


def keep_settings():
    """Engines with each thing that a build records."""
    model = mutations.model_of(stored_files.DENSE)
    samples = [onnx_models.feeds_for(model, {"n": 4})]
    for options in (
        {"shapes": [{"x": "1x32:2x32:4x32"}, {"x": "8x32"}], "knobs": {"threads": 1}, "workspace_limit": 64},
        {"precision": "fp16", "io_type": "fp16", "keep_wide": ["a"], "layer_precisions": {"y": "bf16"}},
        {"precision": "int8", "samples": samples, "prune": True, "extra_outputs": ["a"]},
    ):
        for refittable in (False, True):
            keep("engine", onnx_models.build(model, refittable=refittable, **options).serialize())
    for path in TESTS.glob("stored/*/*.kiln"):
        keep("engine", path.read_bytes())


def keep_arguments():
    for name in ("trtexec", "tune", "remote"):
        source = (TESTS / f"python/test_{name}.py").read_text()
        for flags in re.findall(r'"( ?--[a-z]\w*[^"]*)"', source):
            keep("arguments", "\n".join(["--onnx=m", *flags.split()]).encode())
        for address in re.findall(r'"(ssh://[^"]*)"', source):
            keep("arguments", f"--onnx=m\n--remoteAutoTuningConfig={address}".encode())


def keep_arrays():
    values = np.arange(6).reshape(2, 3)
    for array in (values, values.T.astype(">f2"), values[:0], np.True_):
        for save in (np.save, np.savez, np.savez_compressed):
            save(file := io.BytesIO(), array)
            keep("arrays", file.getvalue())


def keep_caches():
    kernels = kiln.KernelCache()
    onnx_models.build(mutations.model_of(next(mutations.all_forms())), kernel_cache=kernels)
    keep("caches", b"k" + kernels.serialize().split(b"\n", 2)[2])
    keep("caches", b"d0000000000000000\nvalue")
    keep("caches", b"tkey 3 a winner\nother 1 b\n")
    keep("caches", b"t" + (TESTS / "stored/v1/timing.cache").read_bytes())
    keep("caches", b"c" + (TESTS / "stored/v1/calibration.cache").read_bytes())
    keep("caches", b"cTRT-100000-MinMaxCalibration\nx: 3c010204\nkiln -3f8000003f000000 layer: 3c010204\n")


keep_models()
keep_mutants()
keep_settings()
keep_arguments()
keep_arrays()
keep_caches()
