"""Views, indexing, arithmetic on sizes, and sizes that depend on data."""

import random
from itertools import product

import numpy as np
import pytest
from onnx_models import Form, build, floats, forms, noise, parse

import kiln

LOWEST, HIGHEST = -(2**63), 2**63 - 1
MATRIX = "float[n,m] x"
SIZES = [{"n": 3, "m": 4}, {"n": 1, "m": 6}, {"n": 5, "m": 2}]
WITH_EMPTY = [*SIZES, {"n": 0, "m": 2}]


def on_matrix(body, runs=SIZES, opset=21, **weights):
    return Form(MATRIX, body, runs, weights, opset)


def sliced(x, start, end, step):
    """As ONNX defines it: unlike Python, it clamps the start of a backward slice to the first element."""
    return x[max(start, -len(x)) if step < 0 else start : end : step]


BOUNDS = [LOWEST, -7, -3, -1, 0, 1, 4, 2**31 - 1, HIGHEST]


@pytest.mark.parametrize("size", ["n", 4])
@pytest.mark.parametrize("step", [1, 2, -1, -3, HIGHEST])
def test_constant_slices(size, step, device):
    pairs = list(product(BOUNDS, BOUNDS))
    body = " ".join(
        f"y{i} = Slice(x, b{BOUNDS.index(a)}, b{BOUNDS.index(b)}, axis, step)"
        for i, (a, b) in enumerate(pairs)
    )
    weights = {f"b{i}": [bound] for i, bound in enumerate(BOUNDS)} | {"axis": [0], "step": [step]}
    runs = [{"n": n} for n in [0, 1, 2, 4, 9]]
    Form(
        f"float[{size}] x", body, runs, weights, wanted=lambda x: [sliced(x, *pair, step) for pair in pairs]
    ).check(device)


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices_by_inputs(step, device):
    Form(
        "float[n] x, int64[1] a, int64[1] b",
        "y = Slice(x, a, b, axis, step)",
        [{"n": n, "a": [a], "b": [b]} for n, a, b in product([0, 1, 5], BOUNDS, BOUNDS)],
        {"axis": [0], "step": [step]},
        wanted=lambda x, a, b: [sliced(x, int(a[0]), int(b[0]), step)],
    ).check(device)


def size_program(rng):
    """Random arithmetic on the sizes of x, in integers and by way of floats. Every step is an output."""
    weights = {f"c{i}": [rng.randint(-4, 9)] * 2 for i in range(3)} | {"d": [rng.choice([2, 3, -2])] * 2}
    weights["f"] = floats(rng.choice([0.5, 1.5, 0.7, 3, -0.25]))
    lines = ["y0 = Shape(x)"]
    for i in range(1, 9):
        a, b = f"y{rng.randrange(i)}", rng.choice([f"y{rng.randrange(i)}", "c0", "c1", "c2"])
        real = f"r{i} = Cast <to=1> ({a}) s{i} = {rng.choice(['Mul', 'Div', 'Add'])}(r{i}, f)"
        lines.append(
            rng.choice(
                [
                    f"y{i} = {rng.choice(['Add', 'Sub', 'Mul', 'Min', 'Max'])}({a}, {b})",
                    f"y{i} = {rng.choice(['Div', 'Mod', 'Mod <fmod=1>'])}({a}, d)",
                    f"y{i} = {rng.choice(['Neg', 'Abs', 'Sign'])}({a})",
                    f"""t{i} = {rng.choice(["Equal", "Less", "GreaterOrEqual"])}({a}, {b})
                        y{i} = Where(t{i}, {a}, c0)""",
                    f"""{real} t{i} = {rng.choice(["Floor", "Ceil", "Identity", "Round"])}(s{i})
                        y{i} = Cast <to=7> (t{i})""",
                    f"y{i} = Gather({a}, swap)",
                ]
            )
        )
    runs = [{"n": rng.randint(0, 12), "m": rng.randint(0, 12)} for _ in range(8)]
    return on_matrix(" ".join(lines), runs, swap=[1, 0], **weights)


@pytest.mark.parametrize("seed", range(100))
def test_arithmetic_on_sizes(seed, device):
    size_program(random.Random(seed)).check(device)


VIEWS = {
    "reshape by 0 and -1": on_matrix("y = Reshape(x, s)", s=[0, -1, 2]),
    "reshape by sizes": on_matrix(
        "a = Shape <start=1> (x) s = Concat <axis=0> (a, open) y = Reshape(x, s)", open=[-1]
    ),
    "reshape by an input": Form(
        "float[2,3,4] x, int64[2] s",
        "y = Reshape(x, s)",
        [{"s": s} for s in [[6, 4], [0, -1], [-1, 3], [24, 1]]],
    ),
    "reshape by part of an input": Form(
        "float[2,3,4] x, int64[1] a",
        "s = Concat <axis=0> (a, rest) y0 = Reshape(x, s) t = Concat <axis=0> (a, open) y1 = Reshape(x, t)",
        [{"a": [12]}],
        {"rest": [2], "open": [-1]},
    ),
    "reshape to a rank that an input decides": Form(
        "float[2,6] x, int64[k] s", "y = Reshape(x, s)", [{"s": [12]}, {"s": [3, 2, 2]}, {"s": [2, 3, 2]}]
    ),
    "expand as PyTorch spells it": on_matrix(
        """a = Shape(x) s = Concat <axis=0> (two, a, open) e = Equal(s, open) t = Where(e, one, s)
           u = Unsqueeze(x, two) y = Expand(u, t)""",
        WITH_EMPTY,
        two=[2],
        open=[-1],
        one=[1],
    ),
    "broadcast decided by the run": Form(
        "float[a,1] p, float[b,c] q",
        "y = Add(p, q)",
        [dict(zip("abc", s, strict=True)) for s in [(1, 3, 2), (3, 1, 2), (3, 3, 1)]],
    ),
    "tile": on_matrix("s = Shape(x) y0 = Tile(x, s) y1 = Tile(x, r)", WITH_EMPTY, r=[1, 3]),
    "squeeze without axes": on_matrix("y = Squeeze(x)"),
    "axes as an input": Form(
        "float[2,1,3] x, int64[k] a",
        "y0 = Unsqueeze(x, a) y1 = ReduceSum(x, a)",
        [{"a": [0]}, {"a": [-1, 1]}, {"a": [2]}],
    ),
    "unknown rank": Form(
        "float[] x", "y = Transpose(x)", [{"x": noise(2, 3)}, {"x": noise(2, 3, 4)}, {"x": noise(3, 2)}]
    ),
    "split": on_matrix(
        "y0, y1 = Split <axis=1, num_outputs=2> (x) y2, y3 = Split <num_outputs=2> (x)", [SIZES[0], SIZES[2]]
    ),
    "range": on_matrix(
        """s = Shape(x) a = Gather(s, i) b = Gather(s, j)
           y0 = Range(i, a, j) y1 = Range(a, b, two) y2 = Range(b, i, back)""",
        WITH_EMPTY,
        i=0,
        j=1,
        two=2,
        back=-2,
    ),
    "last row": on_matrix("y0 = Gather(x, last) y1 = Gather <axis=1> (x, both)", last=-1, both=[-1, 0]),
    "negative indices": Form(
        MATRIX + ", int32[2,2] i",
        "y0 = Gather <axis=1> (x, i) y1 = GatherElements(x, i) j = Cast <to=7> (i) y2 = GatherND(x, j)",
        [{"n": 3, "m": 2, "i": [[-1, 0], [1, -2]]}],
    ),
    **{
        f"scatter by {reduction}": Form(
            "float[4,3] x, float[3,3] u",
            f"""y0 = ScatterND <reduction="{reduction}"> (x, i, u)
                y1 = ScatterElements <reduction="{reduction}"> (x, j, u)""",
            weights={"i": [[1], [-1], [1]], "j": [[0, 1, -1], [0, 2, 3], [1, 1, 0]]},
        )
        for reduction in ["add", "mul", "min", "max"]
    },
    "causal mask": on_matrix(
        "s = Shape(x) o = ConstantOfShape <value=float[1] {1}> (s) y = Trilu <upper=0> (o, k)", k=1
    ),
    "one hot before negative indices": Form(
        "int64[2] x",
        "y = OneHot(x, d, v)",
        [{"x": [-1, 1]}],
        {"d": 2, "v": floats(0, 1)},
        opset=9,
        wanted=lambda x: [np.array([[0, 0], [0, 1]], np.float32)],
    ),
    **{
        f"infinity as 8 bits in opset {opset}": Form(
            "float[2] x",
            "e = Cast <to=18> (x) y = Cast <to=1> (e)",
            [{"x": [np.inf, 1000]}],
            opset=opset,
            wanted=lambda x, first=first: [floats(first, 240)],
        )
        for opset, first in [(23, np.nan), (24, 240)]
    },
    "one hot": Form("int64[n,m] x", "y = OneHot <axis=1> (x, d, v)", SIZES, {"d": 3, "v": floats(-1, 2)}),
    "empty through arithmetic": on_matrix(
        """y0 = MatMul(x, k) t = Transpose(x) y1 = MatMul(t, x)
           y2 = Softmax(x) y3 = ReduceSum <keepdims=0> (x)
           y4 = Concat <axis=0> (x, k) y5 = CumSum(x, axis)""",
        [{"n": 0, "m": 2}, {"n": 2, "m": 2}],
        k=noise(2, 2),
        axis=0,
    ),
    "opset 7": on_matrix(
        """a = Unsqueeze <axes=[0,3]> (x) y0 = Squeeze <axes=[0]> (a)
           y1 = Slice <starts=[1], ends=[100], axes=[1]> (x)
           y2, y3 = TopK <k=2> (x) y4 = LogSoftmax(a)
           y5 = Clip <min=0.1> (x) y6 = ReduceMax <axes=[0]> (x)""",
        opset=7,
    ),
}

BOXES = np.random.default_rng(0).uniform(0, 1, (2, 40, 4))
SELECTIONS = {
    **{
        f"non-zero of rank {rank}": Form(
            f"int32[{','.join('nmn'[:rank])}] x", "y = NonZero(x)", [*WITH_EMPTY, {"n": 40, "m": 30}]
        )
        for rank in [1, 2, 3]
    },
    "compress": Form(MATRIX + ", bool[n] c", "y0 = Compress <axis=0> (x, c) y1 = Compress(x, c)", SIZES),
    "masked mean": on_matrix(
        """c = Greater(x, zero) i = NonZero(c) t = Transpose(i) v = GatherND(x, t)
           y0 = ReduceMean(v) y1 = Shape(v)""",
        zero=np.float32(0),
    ),
    "range to a length in the data": Form(
        "int64[n] x",
        """t = ReduceSum <keepdims=0> (x) r = Range(zero, t, one)
           u = Unsqueeze(t, axis) o = ConstantOfShape(u)
           f = Cast <to=1> (r) y = Add(f, o)""",
        [{"x": [1, 4]}, {"x": [0]}, {"x": [300]}],
        {"zero": 0, "one": 1, "axis": [0]},
    ),
    **{
        f"top k largest {largest} of {dtype}": Form(
            f"{dtype}[n,m] x, int64[1] k",
            f"y0, y1 = TopK <axis=0, largest={largest}> (x, k) y2, y3 = TopK <largest={largest}> (x, one)",
            [{"n": 9, "m": 3, "k": [k]} for k in [0, 1, 4, 9]],
            {"one": [1]},
        )
        for largest, dtype in product([0, 1], ["float", "int64"])
    },
    **{
        f"unique sorted {is_sorted} {axis}": Form(
            "int64[n,m] x",
            f"y0, y1, y2, y3 = Unique <sorted={is_sorted} {axis}> (x)",
            [*SIZES, {"n": 50, "m": 2}],
        )
        for is_sorted, axis in product([0, 1], ["", ", axis=0", ", axis=-1"])
    },
    **{
        f"suppression centred {centred}": Form(
            "float[2,n,4] b, float[2,3,n] s, int64[1] most, float[1] least",
            f"y = NonMaxSuppression <center_point_box={centred}> (b, s, most, overlap, least)",
            [
                {"n": n, "b": BOXES[:, :n], "most": [most], "least": [least]}
                for n, most, least in [
                    (40, HIGHEST, -9),
                    (40, 3, 0.5),
                    (1, 5, -9),
                    (40, 0, 0),
                    (7, 9, 9),
                    (0, 1, 0),
                ]
            ],
            {"overlap": floats(0.2)},
        )
        for centred in [0, 1]
    },
}


@forms(VIEWS)
def test_view(form, device):
    form.check(device)


@forms(SELECTIONS)
def test_selection(form, device):
    form.check(device)


def test_sizes_as_an_input_with_a_range(device):
    model = parse("int64[2] s", "t = Add(s, s) y = ConstantOfShape(t)")
    engine = build(model, device, values={"s": ([3, 1], [3, 9])})
    assert [engine.run({"s": np.array([3, n])})["y"].shape for n in [1, 9]] == [(6, 2), (6, 18)]
    for outside in [[3, 10], [4, 1]]:
        with pytest.raises(kiln.Error, match="range"):
            engine.run({"s": np.array(outside)})


def test_a_size_that_was_padded_to_a_multiple_has_no_remainder():
    model = parse(
        "float[h] x",
        """s = Shape(x) r = Mod(s, m) d = Sub(m, r) more = Mod(d, m) padded = Add(s, more)
           rest = Mod(padded, m) y = ConstantOfShape(rest)""",
        m=[8],
    )
    assert tuple(build(model).outputs[0].shape) == (0,)
