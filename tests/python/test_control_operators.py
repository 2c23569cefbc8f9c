"""Branches, loops, sequences, functions and recurrent layers."""

from itertools import product

import numpy as np
import pytest
from onnx_models import Form, both_precisions, build, floats, forms, noise, parse

import kiln

FLAGS = [{"n": 2, "c": True}, {"n": 3, "c": False}]
TRIPS = [{"t": 3}, {"t": 1}, {"t": 6}]
LOOP_HEAD = "(int64 i, bool go, float[] v)"

CONTROL = {
    "branches of different sizes": Form(
        "float[n,2] x, bool c",
        """r = If(c) <then_branch = a () => (float[] p) { p = Concat <axis=0> (x, x) },
                      else_branch = b () => (float[] q) { q = MatMul(x, k) }>
           y0 = Relu(r) y1 = Shape(r)""",
        FLAGS,
        {"k": noise(2, 5)},
    ),
    "branches of different ranks": Form(
        "float[n,2] x, bool c",
        """y = If(c) <then_branch = a () => (float[] p) { p = ReduceSum <keepdims=0> (x) },
                      else_branch = b () => (float[] q) { q = Neg(x) }>""",
        FLAGS,
    ),
    "a rank decided by a size": Form(
        "float[n,m] x",
        """s = Shape <start=1> (x) c = Equal(s, one)
           y = If(c) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                      else_branch = b () => (float[] q) { q = Identity(x) }>""",
        [{"n": 2, "m": 1}, {"n": 2, "m": 3}, {"n": 4, "m": 1}],
        {"one": [1]},
    ),
    "nested branches on data": Form(
        "float[n,2] x, bool c",
        """e = Exp(x)
           y = If(c) <else_branch = b () => (float[] q) { q = Identity(e) },
             then_branch = a () => (float[] p) {
             s = ReduceSum(x) d = Less(s, zero)
             p = If(d) <then_branch = f () => (float[] u) { u = Add(e, s) },
                        else_branch = g () => (float[] w) { w = Mul(x, s) }> }>""",
        [*FLAGS, {"x": -np.ones((1, 2)), "c": True}],
        {"zero": np.float32(0)},
    ),
    "a carried value that grows": Form(
        "float[1,2] x, int64 t",
        f"""y0, y1 = Loop(t, "", x) <body = g {LOOP_HEAD} => (bool on, float[] w, float[] row) {{
              on = Identity(go) row = ReduceSum(v, axis) w = Concat <axis=0> (v, row) }}>""",
        TRIPS,
        {"axis": [0]},
    ),
    "a carried value that data shrinks": Form(
        "float[9] x, int64 t",
        f"""y = Loop(t, always, x) <body = g {LOOP_HEAD} => (bool on, float[] w) {{
              m = ReduceMin(v) keep = Greater(v, m) w = Compress(v, keep)
              s = Size(w) on = Greater(s, four) }}>""",
        [*TRIPS, {"t": 0}],
        {"always": True, "four": 4},
    ),
    "nested loops that index by the trip": Form(
        "float[6,3] x, int64 t",
        f"""y = Loop(t, "", start) <body = g {LOOP_HEAD} => (bool on, float[] w) {{
              on = Identity(go) row = Gather(x, i) count = Add(i, one)
              w = Loop(count, "", v) <body = h (int64 j, bool more, float[] p) => (bool still, float[] q) {{
                still = Identity(more) r = Add(p, row) q = Tanh(r) }}> }}>""",
        TRIPS,
        {"start": noise(3), "one": 1},
    ),
    "a slice that moves with the trip": Form(
        "float[8] x, int64 t",
        """y = Loop(t, "") <body = g (int64 i, bool go) => (bool on, float[] row) {
             on = Identity(go) a = Unsqueeze(i, axis) b = Add(a, two) row = Slice(x, a, b) }>""",
        TRIPS,
        {"axis": [0], "two": [2]},
    ),
    "fixed numbers of trips": Form(
        "float[n,3] x",
        f"""y0, y1 = Loop(three, "", x) <body = g {LOOP_HEAD} => (bool on, float[] w, float[] row) {{
              on = Identity(go) f = Cast <to=1> (i) row = Add(v, f) w = Tanh(row) }}>
            y2 = Loop(nine, "", x) <body = h {LOOP_HEAD} => (bool on, float[] w) {{
              on = Identity(go) e = Add(v, x) w = Softmax(e) }}>""",
        [{"n": 2}, {"n": 5}],
        {"three": 3, "nine": 9},
    ),
    "an axis that moves with the trip": Form(
        "float[2,3,4] x",
        f"""y = Loop(three, "", x) <body = g {LOOP_HEAD} => (bool on, float[] w) {{
              on = Identity(go) w = CumSum(v, i) }}>""",
        weights={"three": 3},
    ),
    "a sequence built in a loop": Form(
        "float[n,2] x",
        """none = SequenceEmpty() s = Shape(x) t = Gather(s, zero)
           all = Loop(t, "", none) <body = g (int64 i, bool go, seq(float[]) v) => (bool on, seq(float[]) w) {
             on = Identity(go) row = Gather(x, i) e = Exp(row) w = SequenceInsert(v, e, zero) }>
           y0 = ConcatFromSequence <axis=1, new_axis=1> (all) y1 = SequenceErase(all)""",
        [{"n": 3}, {"n": 1}],
        {"zero": 0},
    ),
    "a position in a sequence as an input": Form(
        "float[4,2] x, int64 p",
        "s = SplitToSequence <keepdims=0> (x) y = SequenceAt(s, p)",
        [{"p": 1}, {"p": -1}],
    ),
    "scan in both directions": Form(
        "float[2,n] x, float[n,2] z",
        """y0, y1, y2 = Scan(start, x, z) <num_scan_inputs=2, scan_input_axes=[1,0],
           scan_input_directions=[0,1],
             scan_output_axes=[-1,0], scan_output_directions=[1,0],
             body = g (float[2] v, float[2] a, float[2] b) => (float[2] w, float[2] p, float[2] q) {
               p = Mul(a, b) w = Add(v, p) q = Neg(w) }>""",
        [{"n": 4}, {"n": 1}],
        {"start": noise(2)},
    ),
    "functions": Form(
        "float[2,3] x",
        "y0 = local.Outer <slope=0.5> (x, x) y1 = local.Outer(x, y0)",
        functions="""
            <domain: "local", opset_import: ["": 21, "local": 1]>
            Outer <slope: float = 0.25> (a, b) => (c) {
              t = local.Inner <rate: float = @slope> (a) c = Sub(t, b) }
            <domain: "local", opset_import: ["": 21]>
            Inner <rate, which> (a) => (c) {
              t = LeakyRelu <alpha: float = @rate> (a) c = Softmax <axis: int = @which> (t) }""",
    ),
}

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, attributes, lengths='""', peepholes=False):
    directions = 2 if "bidirectional" in attributes else 1
    width = GATES[op] * 5
    weights = {
        "w": noise(directions, width, 3),
        "r": noise(directions, width, 5),
        "b": noise(directions, 2 * width),
    }
    cell = (", c, p" if peepholes else ", c") if op == "LSTM" else ""
    return Form(
        f"float[t,2,3] x, float[{directions},2,5] h, float[{directions},2,5] c, int32[2] lengths",
        f"""y0, y1 {", y2" if cell else ""} = {op} <hidden_size=5, {attributes}>
            (x, w, r, b, {lengths}, h {cell})""",
        [{"t": 4, "lengths": [4, 2]}, {"t": 1, "lengths": [1, 1]}, {"t": 30, "lengths": [7, 29]}],
        weights | {"p": noise(directions, 15)},
    )


RECURRENT = {
    **{
        f"{op} {direction} {lengths}": recurrent(op, f'direction="{direction}"', lengths)
        for op, direction, lengths in product(
            GATES, ["forward", "reverse", "bidirectional"], ['""', "lengths"]
        )
    },
    "linear before reset": recurrent("GRU", 'linear_before_reset=1, direction="bidirectional"'),
    "clipped": recurrent("GRU", "clip=0.4"),
    "peepholes": recurrent("LSTM", 'direction="bidirectional"', peepholes=True),
    "coupled gates": recurrent("LSTM", "input_forget=1"),
    "activations": recurrent(
        "LSTM",
        """activations=["HardSigmoid", "Softsign", "LeakyRelu"],
           activation_alpha=[0.3, 0.1], activation_beta=[0.4]""",
    ),
}


@forms(CONTROL)
def test_control(form, device):
    form.check(device)


@both_precisions
@forms(RECURRENT)
def test_recurrent(form, precision, device):
    form.check(device, precision)


def test_a_branch_that_cannot_run_fails_only_when_taken(device):
    body = """y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) },
                         else_branch = b () => (float[] q) { [squash] q = Reshape(x, s) }>"""
    engine = build(parse("float[2] x, bool c", body, s=[5]), device)
    assert engine.run({"x": floats(1, 2), "c": np.array(True)})["y"].tolist() == [-1, -2]
    with pytest.raises(kiln.Error, match=r"else branch cannot run: node 'squash' \(Reshape\)"):
        engine.run({"x": floats(1, 2), "c": np.array(False)})


def test_a_saved_engine_still_specialises(device, tmp_path):
    build(parse("float[2,3] x, int64[1] a", "y = ReduceSum <keepdims=0> (x, a)"), device).save(
        tmp_path / "m.kiln"
    )
    engine = kiln.load(tmp_path / "m.kiln", device=device)
    for axis, wanted in [(0, [2, 2, 2]), (1, [3, 3]), (0, [2, 2, 2])]:
        assert engine.run({"x": np.ones((2, 3), np.float32), "a": np.array([axis])})["y"].tolist() == wanted
