"""Writes the files that every later release must open: stored_files.py NEW_FOLDER

Run it once for each version of the format. The results stored beside the engines are not kiln's own: they are
ONNX Runtime's, or NumPy's where an operator's test has those.
"""

import os
import re
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import mutations
import numpy as np
from onnx_models import FP16_TOLERANCE, Form, build, codes, feeds_for, noise, peer_of

import kiln

EIGHT_BIT_TOLERANCE = {"rtol": 0, "of_largest": 0.04}


@dataclass
class Case:
    form: Form
    options: dict = field(default_factory=dict)
    tolerance: dict = field(default_factory=dict)


CONV_NET = Form(
    "float[1,8,12,12] x",
    """a = Conv <pads=[1,1,1,1]> (x, w1, b1) r = Relu(a) p = MaxPool <kernel_shape=[2,2], strides=[2,2]> (r)
       c = Conv(p, w2) m = GlobalAveragePool(c) y = Flatten(m)""",
    weights={"w1": noise(16, 8, 3, 3) / 4, "b1": noise(16), "w2": noise(8, 16, 1, 1)},
)
TRANSFORMER = Form(
    "float[b,n,32] x",
    """h = LayerNormalization(x, gain) all = MatMul(h, w1) parts = Reshape(all, heads)
       across = Transpose <perm=[0,2,1,3]> (parts) q, k, v = Split <axis=1, num_outputs=3> (across)
       kt = Transpose <perm=[0,1,3,2]> (k) raw = MatMul(q, kt) scores = Mul(raw, scale) p = Softmax(scores)
       mixed = MatMul(p, v) back = Transpose <perm=[0,2,1,3]> (mixed) flat = Reshape(back, width)
       out = MatMul(flat, w2) g = Gelu(out) y = Add(x, g)""",
    runs=[{"b": 1, "n": 1}, {"b": 2, "n": 9}],
    weights={
        "gain": noise(32) + 1,
        "w1": noise(32, 96) / 4,
        "w2": noise(32, 32) / 4,
        "scale": np.float32(0.25),
        "heads": [0, 0, 6, 16],
        "width": [0, 0, 32],
    },
)
CONTROL_FLOW = Form(
    "float[n] x, int64 trips, bool negate",
    """sum, y1 = Loop <body = each (int64 i, bool on, float[n] a) => (bool more, float[n] b, float[n] row) {
         more = Identity(on) b = Add(a, x) row = Mul(b, b) }> (trips, , x)
       y0 = If <then_branch = yes () => (float[n] t) { t = Neg(sum) },
                else_branch = no () => (float[n] e) { e = Relu(sum) }> (negate)""",
    runs=[{"n": 5, "trips": 3, "negate": True}, {"n": 8, "trips": 1, "negate": False}],
)
DENSE = Form(
    "float[n,32] x",
    "a = MatMul(x, w1) r = local.Bend <slope=0.25> (a) y = MatMul(r, w2)",
    runs=[{"n": 4}],
    weights={"w1": noise(32, 16), "w2": noise(16, 16)},
    functions="""<domain: "local", opset_import: ["": 21]>
                 Bend <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""",
)
SCALED = Form(
    "float[4,32] x",
    """q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) v = DequantizeLinear(w, step)
       y = MatMul(d, v)""",
    weights={"step": np.float32(1 / 32), "zero": np.int8(0), "w": codes(np.int8, 32, 16)},
)
GIVEN_AXES = Form("float[2,3] x, int64[1] axes", "y = ReduceSum <keepdims=0> (x, axes)", [{"axes": [1]}])
PLUGIN = Form(
    "float[2,n] x",
    'y = local.Offset <by=2.5, note="text"> (x)',
    [{"n": 3}],
    wanted=lambda x: [x + np.float32(2.5)],
)
SAMPLES = [feeds_for(mutations.model_of(CONV_NET), {})]
ENGINES = {
    "conv_fp16": Case(CONV_NET, {"precision": "fp16", "metadata": {"labels": "a,b"}}, FP16_TOLERANCE),
    "conv_int8": Case(CONV_NET, {"precision": "int8", "samples": SAMPLES}, EIGHT_BIT_TOLERANCE),
    "transformer_fp16": Case(
        TRANSFORMER, {"precision": "fp16", "shapes": {"x": "1x1x32:2x9x32:2x16x32"}}, FP16_TOLERANCE
    ),
    "control_flow": Case(CONTROL_FLOW),
    "explicit_int8": Case(SCALED),
    "refittable": Case(DENSE, {"refittable": True}),
    "refittable_int8": Case(
        CONV_NET, {"refittable": True, "precision": "int8", "samples": SAMPLES}, EIGHT_BIT_TOLERANCE
    ),
    "channels_last": Case(
        Form("float[1,3,2,2] x", "y = Neg(x)", wanted=lambda x: [-x.transpose(0, 2, 3, 1)]),
        {"io_formats": {"y": "hwc"}},
    ),
    "deferred": Case(GIVEN_AXES, {"architectures": []}),
    "plugin": Case(PLUGIN),
}


@contextmanager
def offset_plugin():
    def add(inputs, outputs, fields):
        assert fields["note"] == "text"
        outputs[0][...] = inputs[0] + fields["by"]

    kiln.register_plugin("Offset", lambda inputs, _: inputs, cpu=add, fields=["by", "note"])
    yield
    kiln.unregister_plugin("Offset")


def recorded_runs(name, form):
    """Arrays under the names NAME/RUN/in/INPUT and NAME/RUN/out/POSITION."""
    model = mutations.model_of(form)
    judge = (lambda feeds: form.wanted(**feeds)) if form.wanted else peer_of(model)
    arrays = {}
    for run, given in enumerate(form.runs):
        feeds = feeds_for(model, given)
        arrays |= {f"{name}/{run}/in/{port}": value for port, value in feeds.items()}
        arrays |= {f"{name}/{run}/out/{place}": value for place, value in enumerate(judge(feeds))}
    return arrays


def runs_in(arrays, name):
    """Reads those back, as pairs of inputs and outputs."""
    runs = {}
    for key in arrays:
        if match := re.fullmatch(rf"{name}/(\d+)/(in|out)/(.*)", key):
            runs.setdefault(match[1], {"in": {}, "out": {}})[match[2]][match[3]] = arrays[key]
    return [(run["in"], list(run["out"].values())) for run in runs.values()]


def write_engines(folder):
    arrays = {}
    for name, case in ENGINES.items():
        engine = build(mutations.model_of(case.form), **{"architectures": ["sm_90a"], **case.options})
        engine.save(folder / f"{name}.kiln")
        arrays |= recorded_runs(name, case.form)
    stripped = build(mutations.model_of(DENSE), refittable=True).serialize(weights=False)
    (folder / "stripped.kiln").write_bytes(stripped)
    np.savez_compressed(folder / "results.npz", **arrays)


def vocabulary_of(engine):
    """The ops of its graph, their attributes and the words in those; and the functions of sizes."""
    graph = re.search(rb"(symbol|input) [ -~\n]*\noutput .*\n", engine)
    words = set()
    for line in graph[0].decode().splitlines() if graph else []:
        words.update(re.findall(r"\b(div|mod|min|max|broadcast)\((?!%)", line))
        if call := re.match(r" *(?:%.*? = )?(?:narrowed )?(\w+)\((.*)", line):
            words.add(f"{call[1]}()")
            for attribute, word in re.findall(r'(\w+)=(?:"(\w+)")?', call[2]):
                words.add(f"{call[1]} {attribute} {'' if attribute in ('name', 'dtype') else word}")
    return words


def write_operators(folder):
    """Of the operator tests' small models, a few that between them use the vocabulary of all."""
    offers = []
    for number, form in enumerate(mutations.all_forms()):
        engine = build(mutations.model_of(form)).serialize()
        record = {f"{number}/engine": np.frombuffer(engine, np.uint8), **recorded_runs(number, form)}
        size = sum(getattr(array, "nbytes", np.inf) for array in record.values())  # a sequence is no array
        if size < 20_000:
            offers.append((vocabulary_of(engine), record, size))
    arrays, seen = {}, set()
    while any(words - seen for words, _, _ in offers):
        words, record, _ = max(offers, key=lambda offer: len(offer[0] - seen) / offer[2])
        seen |= words
        arrays |= record
    np.savez_compressed(folder / "operators.npz", **arrays)


def write_caches(folder):
    """Those of a build of `conv_fp16`. They need a GPU to hold choices, since the CPU times little."""
    os.environ["KILN_CACHE_DIR"] = str(folder / "disk_cache")
    timings, kernels = kiln.TimingCache(), kiln.KernelCache()
    model = mutations.model_of(CONV_NET)
    build(model, "auto", precision="fp16", level=1, timing_cache=timings, kernel_cache=kernels)
    assert len(timings) > 0
    (folder / "timing.cache").write_bytes(timings.serialize())
    (folder / "kernel.cache").write_bytes(kernels.serialize())
    (folder / "calibration.cache").write_bytes(
        build(model, precision="int8", samples=SAMPLES).quantization.cache
    )


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True)
    with offset_plugin():
        write_engines(target)
    write_operators(target)
    write_caches(target)
