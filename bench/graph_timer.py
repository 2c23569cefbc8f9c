"""Times work on the GPU as a CUDA graph."""

import statistics
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch


def median_ms(run: Callable[[], Any]) -> float:
    """The best of three medians, each over about 0.25 s of back-to-back graph replays."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()

    def sample(count: int) -> float:
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        marks[0].record()
        for mark in marks[1:]:
            graph.replay()
            mark.record()
        torch.cuda.synchronize()
        return float(statistics.median(a.elapsed_time(b) for a, b in pairwise(marks)))

    count = max(7, int(250 / sample(3)))
    return min(sample(count) for _ in range(3))
