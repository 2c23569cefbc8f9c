"""What a user of PyTorch would write for each of operator_cases.py, timed beside kiln on a GPU."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.ops import batched_nms

import kiln
from operator_cases import Case, Fixed

RUNS_TOGETHER = 4
ROUNDS = 3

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


def seconds_of(run: Function, captures: bool) -> float:
    """The device's time for a run, among several that form one CUDA graph if they can."""

    def several() -> None:
        for _ in range(RUNS_TOGETHER):
            run()

    run()
    launch = several
    if captures:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        several()
        graph.capture_end()
        launch = graph.replay
    events = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    for event in events:
        launch()
        event.record()
    events[-1].synchronize()
    milliseconds: float = statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events))
    return milliseconds / 1e3 / RUNS_TOGETHER


def compare(case: Case) -> tuple[np.ndarray, np.ndarray, float, float]:
    """kiln's first output and PyTorch's, and then their times."""
    engine = kiln.build(case.model(), device="cuda")
    context = engine.context()
    stream = torch.cuda.Stream()
    with torch.no_grad(), torch.cuda.stream(stream):
        inputs = {name: on_gpu(x) for name, x in case.inputs.items()}
        peer = equivalent(case, list(inputs.values()))
        outputs = {
            name: torch.from_dlpack(y) for name, y in context.run(inputs, stream=stream.cuda_stream).items()
        }
        got, want = outputs["y"].cpu().numpy(), peer().cpu().numpy()
        # Both sides must wait for the number of boxes.
        if case.op == "NonMaxSuppression":
            return (
                got,
                want,
                seconds_of(lambda: context.run(inputs, stream=stream.cuda_stream), False),
                seconds_of(peer, False),
            )
        is_one_launch = not any(layer.op == "loop" for layer in engine.layers)
        ours = seconds_of(lambda: context.enqueue(inputs, outputs, stream.cuda_stream), is_one_launch)
        return got, want, ours, seconds_of(peer, True)
