"""What a user of PyTorch would write for each of operator_cases.py, and its time on a GPU."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.ops import batched_nms

from operator_cases import Case, Fixed

# Gives the first output.
Function = Callable[[], Any]


def on_gpu(value: Any) -> Any:
    return torch.from_numpy(np.asarray(value)).cuda()


def top_k(x: Any, k: int, axis: int) -> Any:
    return (x.sort(axis, descending=True) if k == x.shape[axis] else x.topk(k, axis)).values


def suppress(boxes: Any, scores: Any, overlap: float, least_score: float) -> Any:
    places = (scores > least_score).nonzero()
    _, classes, numbers = places.T
    kept = batched_nms(boxes[0, numbers], scores[0, classes, numbers], classes, overlap)
    return places[kept[classes[kept].argsort(stable=True)]]


def recurrent(op: str, x: Any, weights: list[np.ndarray]) -> Function:
    hidden = x.shape[2]
    layer = getattr(torch.nn, op)(hidden, hidden, bias=False).cuda().eval()
    # Where each of PyTorch's gates is among ONNX's.
    order = [0, 2, 3, 1] if op == "LSTM" else [1, 0, 2]
    for parameter, value in zip(layer.parameters(), weights, strict=True):
        parameter.copy_(on_gpu(value.reshape(-1, hidden, hidden)[order]).flatten(0, 1))
    return lambda: layer(x)[0]


def repeat(x: Any, trips: int) -> Any:
    for _ in range(trips):
        x = x.tanh()
    return x


def equivalent(case: Case, inputs: list[Any]) -> Function:
    x, *more = inputs
    fixed = [operand.value for operand in case.operands if isinstance(operand, Fixed)]
    if case.op in ("LSTM", "GRU"):
        return recurrent(case.op, x, fixed)
    weights = [on_gpu(value) for value in fixed]
    given = case.attributes
    axis = given.get("axis", -1)
    modes = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
    functions: dict[str, Function] = {
        "Gather": lambda: x.index_select(axis, *more),
        "GatherElements": lambda: x.gather(axis, *more),
        "ScatterElements": lambda: (x.scatter_add if "reduction" in given else x.scatter)(axis, *more),
        "ScatterND": lambda: x.index_copy(0, more[0][:, 0], more[1]),
        "TopK": lambda: top_k(x, fixed[0][0], axis),
        "CumSum": lambda: x.cumsum(fixed[0]),
        "ReduceSum": lambda: x.sum(fixed[0]),
        "ReduceMax": lambda: x.amax(fixed[0]),
        "ArgMax": lambda: x.argmax(axis),
        "Softmax": lambda: x.softmax(axis),
        "Transpose": lambda: x.permute(given["perm"]).contiguous(),
        "Pad": lambda: F.pad(x, [fixed[0][-1]] * 4, given["mode"]),
        "InstanceNormalization": lambda: F.instance_norm(x, None, None, *weights),
        "MaxPool": lambda: F.max_pool2d(x, given["kernel_shape"], given["strides"]),
        "ConvTranspose": lambda: F.conv_transpose2d(x, *weights, stride=given["strides"]),
        "Resize": lambda: F.interpolate(x, scale_factor=float(fixed[0][-1]), mode=modes[given["mode"]]),
        "GridSample": lambda: F.grid_sample(x, *more, align_corners=False),
        "Einsum": lambda: torch.einsum(given["equation"], x, *more),
        "NonMaxSuppression": lambda: suppress(x, more[0], float(fixed[1][0]), float(fixed[2][0])),
        "Loop": lambda: repeat(x, fixed[0]),
    }
    return functions[case.op]


def median_seconds(run: Function, count: int) -> float:
    """Between events that separate back-to-back runs, as kiln's Context.time does."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for event in events:
        run()
        event.record()
    events[-1].synchronize()
    return statistics.median(a.elapsed_time(b) / 1e3 for a, b in itertools.pairwise(events))


def measure(case: Case, inputs: list[Any], count: int) -> tuple[np.ndarray, float]:
    """The first output, and the seconds of a run: as one CUDA graph, unless the host must see a value."""
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        run = equivalent(case, inputs)
        result = run().cpu().numpy()
        if case.op == "NonMaxSuppression":
            return result, median_seconds(run, count)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        run()
        graph.capture_end()
        return result, median_seconds(graph.replay, count)
