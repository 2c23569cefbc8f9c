"""Other spellings of the conversion cases that concern precision, inputs and outputs."""

import numpy as np
from onnx_models import Form, both_precisions, forms, noise

LARGE = noise(4, 32) * 600
LARGE[1] = 0


def norm(body):
    """Between two products, so that fp16 has reason to narrow what surrounds it."""
    return Form(
        "float[n,32] a",
        f"x = MatMul(a, w) {body} y = MatMul(normal, w)",
        [{"a": LARGE}],
        {"w": noise(32, 32), "two": np.float32(2), "tiny": np.float32(1e-12), "last": [-1]},
    )


def masked(body, lowest=-3.4e38):
    """The second sequence is all padding."""
    return Form(
        "float[2,5,16] x, bool[2,1,5] keep",
        f"""q = MatMul(x, w) k = Transpose <perm=[0,2,1]> (x) scores = MatMul(q, k)
            {body} p = Softmax(hidden) y = MatMul(p, q)""",
        [{"keep": [[[1, 1, 0, 1, 0]], [[0] * 5]]}],
        {"w": noise(16, 16) / 4, "lowest": np.float32(lowest), "zero": np.float32(0), "one": np.float32(1)},
    )


def warped(grid):
    """A wave that changes by a tenth in a pixel, which is how far fp16 coordinates would be off."""
    return Form(
        "float[1,2,2,4000] x, float[1,2,3] theta",
        f"""f = Conv(x, w) s = Shape(x) base = AffineGrid(theta, s) flow = Transpose <perm=[0,2,3,1]> (f)
            {grid} y = GridSample(f, grid)""",
        [{"theta": [[[0.9, 0, 0.05], [0, 1, 0]]], "x": np.sin(np.arange(16000).reshape(1, 2, 2, 4000) / 10)}],
        {"w": noise(2, 2, 1, 1), "pixel": np.float32(1 / 4000), "size": np.float32(4000)},
    )


FORMS = {
    "norm by a square": norm(
        """m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last) e = Add(v, tiny)
           s = Sqrt(e) normal = Div(d, s)"""
    ),
    "norm by moments": norm(
        """m = ReduceMean(x, last) q = Pow(x, two) r = ReduceMean(q, last) mm = Mul(m, m) v = Sub(r, mm)
           e = Add(v, tiny) s = Sqrt(e) i = Reciprocal(s) d = Sub(x, m) normal = Mul(d, i)"""
    ),
    "norm by the mean square": norm(
        "q = Pow(x, two) v = ReduceMean(q, last) e = Add(v, tiny) s = Sqrt(e) normal = Div(x, s)"
    ),
    "norm by the length": norm("s = ReduceL2(x, last) e = Max(s, tiny) normal = Div(x, e)"),
    "norm by a sum": norm("v = ReduceSumSquare(x, last) e = Add(v, tiny) s = Sqrt(e) normal = Div(x, s)"),
    "mask that replaces": masked("hidden = Where(keep, scores, lowest)"),
    "mask that replaces by -1e9": masked("hidden = Where(keep, scores, lowest)", -1e9),
    "mask that is chosen and added": masked("m = Where(keep, zero, lowest) hidden = Add(m, scores)"),
    "mask that is scaled": masked(
        "f = Cast <to=1> (keep) g = Sub(one, f) m = Mul(lowest, g) hidden = Add(scores, m)", -1e30
    ),
    "flow that is multiplied": warped("shift = Mul(flow, pixel) grid = Add(base, shift)"),
    "flow in pixels": warped("at = Mul(base, size) moved = Add(at, flow) grid = Div(moved, size)"),
    "weights as inputs": Form(
        "float[1,4,5,5] x, float[k,4,3,3] w, float[k] b, float[4,1,2,2] u",
        "y0 = Conv(x, w, b) y1 = ConvTranspose <group=4, strides=[2,2]> (x, u) y2 = Conv(x, x)",
        [{"k": 2}, {"k": 5}],
    ),
    "outputs that are one value": Form(
        "float[n,2] x",
        "y0 = Identity(x) y1 = Identity(w) y2 = MatMul(x, w) y3 = Identity(y2) y4 = Dropout(y2)",
        [{"n": 3}, {"n": 0}],
        {"w": noise(2, 2)},
    ),
    "declared types": Form(
        "double[3] t, int8[3] i, uint16[3] u, float16[3] h",
        """d = Sub(t, epoch) y0 = Mul(d, d) y1 = Neg(i) y2 = Cast <to=9> (u) y3 = Cast <to=12> (t)
           y4 = Relu(h)""",
        [{"t": 1.7e9 + np.array([0.001, 1, 2.5])}],
        {"epoch": 1.7e9},
    ),
}


@both_precisions
@forms(FORMS)
def test_form(form, precision, device):
    form.check(device, precision)
