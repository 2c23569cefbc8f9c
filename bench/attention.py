"""Times attention in fp16 on a GPU beside PyTorch's scaled_dot_product_attention: attention.py [PATTERN]"""

import sys
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np
import torch
from torch.nn import functional as F

import kiln
from graph_timer import median_ms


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


def attend(case: Case, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    q, k, v, *mask = inputs.values()
    return F.scaled_dot_product_attention(q, k, v, next(iter(mask), None), 0, case.causal, enable_gqa=True)


def row(name: str, case: Case) -> str:
    inputs = inputs_of(case)
    engine = engine_for(case, inputs)
    context, want = engine.context(), attend(case, inputs)
    got = torch.empty(want.shape, dtype=want.dtype, device="cuda")
    outputs = {engine.outputs[0].name: got}
    own = 1e3 * median_ms(lambda: context.enqueue(inputs, outputs, torch.cuda.current_stream().cuda_stream))
    peer = 1e3 * median_ms(lambda: attend(case, inputs))
    difference = (got - want).float().norm() / want.float().norm()
    return f"| {name} | {own:.1f} | {peer:.1f} | {difference:.2%} | {engine.layers[-1].tactic} |"


def main(pattern: str = "*") -> None:
    print("| Case | kiln, µs | PyTorch, µs | Difference | Kernel |\n|---|---:|---:|---:|---|")
    for name, case in CASES.items():
        if fnmatch(name, pattern):
            print(row(name, case), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
