"""Models of a few nodes, for the tests of the command line and the Python interface."""

import onnx

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>\n'

AFFINE = """affine (float[n, 3] input) => (float[n, 3] output, float[n, 1] total)
    <float[3] scale = {1, 2, 3}, int64[1] axes = {1}> {
    output = Mul(input, scale)
    total = ReduceSum(input, axes)
}"""
LOOKUP = """lookup (int32[n] ids, int64[n] mask) => (float[n] y) <float[5] table = {10, 11, 12, 13, 14}> {
    rows = Gather(table, ids)
    keep = Cast<to = 1>(mask)
    y = Mul(rows, keep)
}"""
SUBTRACT = "subtract (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }"
SEQUENCE = """append (seq(float[]) items, float[2] item) => (seq(float[]) longer) {
    longer = SequenceInsert(items, item)
}"""


def identity(declaration):
    return f"identity ({declaration} x) => ({declaration} y) {{ y = Identity(x) }}"


def conv(channels):
    """A layer that several kernels compete for."""
    size = f"[1, {channels}, 32, 32]"
    return f"""conv (float{size} x) => (float{size} y) <int64[4] size = {{{channels}, {channels}, 3, 3}}> {{
        w = ConstantOfShape<value = float[1] {{0.01}}>(size)
        y = Conv<pads = [1, 1, 1, 1]>(x, w)
    }}"""


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


def save(text, path):
    onnx.save(parse(text), path)
    return path
