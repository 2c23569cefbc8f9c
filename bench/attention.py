"""Times attention in fp16 on a GPU beside PyTorch's scaled_dot_product_attention: attention.py [PATTERN]"""

import statistics
import sys
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional as F

import kiln


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False
    # How far back a query sees. Both sides get it as a mask, in an input.
    window: int = 0


CASES = {
    "vit": Case(32, 12, 12, 197, 197, 64),
    "whisper": Case(3, 8, 8, 1500, 1500, 64),
    "heads of 32": Case(4, 12, 12, 1024, 1024, 32),
    "heads of 128": Case(1, 32, 8, 2048, 2048, 128),
    "causal": Case(1, 32, 8, 2048, 2048, 128, causal=True),
    "window": Case(1, 32, 8, 4096, 4096, 128, window=512),
    "decode 1k": Case(1, 32, 8, 1, 1024, 128),
    "decode 32k": Case(1, 32, 8, 1, 32768, 128),
}


def inputs_of(case: Case) -> dict[str, torch.Tensor]:
    def random(heads: int, rows: int) -> torch.Tensor:
        return torch.randn(case.batch, heads, rows, case.size, dtype=torch.float16, device="cuda")

    inputs = {"q": random(case.heads, case.queries)}
    inputs |= {name: random(case.key_heads, case.keys) for name in "kv"}
    if case.window:
        everything = torch.ones(case.queries, case.keys, dtype=torch.bool, device="cuda")
        inputs["mask"] = everything.tril().triu(1 - case.window)
    return inputs


def engine_for(case: Case, inputs: dict[str, torch.Tensor]) -> kiln.Engine:
    network = kiln.Network()
    operands = [
        network.add_input(name, np.bool_ if name == "mask" else np.float16, list(value.shape))
        for name, value in inputs.items()
    ]
    network.mark_output(network.add("Attention", *operands, is_causal=int(case.causal)))
    return kiln.build(network, device="cuda")


def time_peer(case: Case, inputs: dict[str, torch.Tensor]) -> tuple[float, torch.Tensor]:
    """Microseconds for a replay of a CUDA graph, and its result."""

    def attend() -> torch.Tensor:
        q, k, v, *mask = inputs.values()
        return F.scaled_dot_product_attention(
            q, k, v, next(iter(mask), None), 0, case.causal, enable_gqa=True
        )

    attend()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = attend()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(51)]  # type: ignore[no-untyped-call]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return 1e3 * statistics.median(a.elapsed_time(b) for a, b in pairwise(marks)), result


def main(pattern: str = "*") -> None:
    print("| Case | kiln, µs | PyTorch, µs | Difference | Kernels |\n|---|---:|---:|---:|---|")
    for name, case in CASES.items():
        if not fnmatch(name, pattern):
            continue
        inputs = inputs_of(case)
        engine = engine_for(case, inputs)
        own = 1e6 * statistics.median(engine.context().time(inputs, 50))
        peer, want = time_peer(case, inputs)
        [got] = engine.run(inputs).values()
        difference = (torch.from_dlpack(got) - want).float().norm() / want.float().norm()
        kernels = ", ".join(layer.tactic for layer in engine.layers)
        print(f"| {name} | {own:.1f} | {peer:.1f} | {difference:.2%} | {kernels} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
