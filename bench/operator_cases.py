"""Writes a small and a large model of each operator family, for cpu.py to time: operators.py FOLDER"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20
random = np.random.default_rng(0)

# A tuple stands for a float input of that shape, an array for a constant, and None for an operand left out.
Operand = tuple[int, ...] | np.ndarray | None


def single_node(op: str, *operands: Operand, outputs: int = 1, **attributes: Any) -> onnx.ModelProto:
    named = {f"x{i}": operand for i, operand in enumerate(operands)}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [
            helper.make_node(
                op, ["" if x is None else name for name, x in named.items()], results, **attributes
            )
        ],
        op,
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x)
            for name, x in named.items()
            if isinstance(x, tuple)
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in named.items() if isinstance(x, np.ndarray)],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])


def floats(*shape: int, low: float = -0.1, high: float = 0.1) -> np.ndarray:
    return random.uniform(low, high, shape).astype(np.float32)


def loop_body(size: int) -> onnx.GraphProto:
    return onnx.parser.parse_graph(
        f"body (int64 i, bool go, float[{size}] x) => (bool again, float[{size}] y) "
        "{ again = Identity(go) y = Tanh(x) }"
    )


def models(n: int) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Most are of about n * n elements."""
    square, image = (n, n), (1, 16, n // 4, n // 4)
    indices = random.integers(0, n, square)
    for axis in (0, 1):
        yield f"gather-{axis}", single_node("Gather", square, indices[0], axis=axis)
        yield f"gather-elements-{axis}", single_node("GatherElements", square, indices, axis=axis)
        yield f"scatter-elements-{axis}", single_node("ScatterElements", square, indices, square, axis=axis)
        yield f"top-5-{axis}", single_node("TopK", square, np.array([5]), axis=axis, outputs=2)
        yield f"sort-{axis}", single_node("TopK", square, np.array([n]), axis=axis, outputs=2)
        yield f"scan-{axis}", single_node("CumSum", square, np.array(axis))
        yield f"sum-{axis}", single_node("ReduceSum", square, np.array([axis]))
        yield f"max-{axis}", single_node("ReduceMax", square, np.array([axis]))
        yield f"argmax-{axis}", single_node("ArgMax", square, axis=axis)
        yield f"softmax-{axis}", single_node("Softmax", square, axis=axis)
    yield "scatter-rows", single_node("ScatterND", square, random.permutation(n)[:, None], square)
    yield "transpose", single_node("Transpose", square)
    yield "transpose-to-last", single_node("Transpose", (1, 3, n, n), perm=[0, 2, 3, 1])
    yield "transpose-to-first", single_node("Transpose", (1, n, n, 3), perm=[0, 3, 1, 2])
    yield "transpose-heads", single_node("Transpose", (2, n, 8, 64), perm=[0, 2, 1, 3])
    yield "pad-reflect", single_node("Pad", image, np.array([0, 0, 2, 2, 0, 0, 2, 2]), mode="reflect")
    yield "instance-norm", single_node("InstanceNormalization", image, floats(16), floats(16))
    yield "max-pool", single_node("MaxPool", image, kernel_shape=[3, 3], strides=[2, 2])
    yield "conv-transpose", single_node("ConvTranspose", image, floats(16, 16, 4, 4), strides=[2, 2])
    for mode in ("nearest", "linear", "cubic"):
        yield (
            f"resize-{mode}",
            single_node("Resize", image, None, np.array([1, 1, 2, 2], np.float32), mode=mode),
        )
    yield "grid-sample", single_node("GridSample", image, (1, n // 4, n // 4, 2))
    yield "einsum", single_node("Einsum", (4, n // 4, 64), (4, n // 4, 64), equation="bik,bjk->bij")
    corners = floats(1, 4 * n, 2, low=0, high=1)
    boxes = np.concatenate([corners, corners + floats(1, 4 * n, 2, low=0.05, high=0.3)], axis=2)
    yield (
        "nms",
        single_node("NonMaxSuppression", boxes, (1, 8, 4 * n), np.array([100]), np.array([0.5], np.float32)),
    )
    for op, gates in (("LSTM", 4), ("GRU", 3)):
        hidden = n // 4
        weights = (floats(1, gates * hidden, hidden) for _ in range(2))
        yield op.lower(), single_node(op, (n // 4, 1, hidden), *weights, hidden_size=hidden)
    yield "loop", single_node("Loop", np.array(100), np.array(True), (n,), body=loop_body(n))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for size, n in {"small": 64, "large": 1024}.items():
        for name, model in models(n):
            onnx.save(onnx.shape_inference.infer_shapes(model), folder / f"{size}-{name}.onnx")
