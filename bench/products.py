"""Times single matrix products on the GPU, and checks each against PyTorch in fp32.

python products.py [SECTION ...]

large     fp16 products, against cuBLASLt through PyTorch
narrow    one large product in INT8, in FP8 and with 2:4 sparse weights, against kiln's fp16
weights   4096x4096 weights of 4 and 8 bits that are not in the cache, against kiln's fp16
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

import kiln
from graph_timer import median_ms

LARGE = [(4096, 4096, 4096), (8192, 8192, 2048), (4096, 3072, 768), (4096, 768, 3072), (6304, 2304, 768)]
SIDE = 4096
# Even in 4 bits, this many layers have twice the bytes of an H100's L2 cache.
COLD_LAYERS = 12
BLOCK = 128
TYPES = {
    torch.float16: TensorProto.FLOAT16,
    torch.int8: TensorProto.INT8,
    torch.uint8: TensorProto.UINT8,
    torch.float8_e4m3fn: TensorProto.FLOAT8E4M3FN,
}


@dataclass
class Model:
    """A chain of layers from the input x to the output y."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: list[TensorProto] = field(default_factory=list)

    def weight(self, tensor: Tensor) -> str:
        data = tensor.contiguous().flatten().view(torch.uint8).cpu().numpy().tobytes()
        name = f"w{len(self.weights)}"
        self.weights.append(helper.make_tensor(name, TYPES[tensor.dtype], tensor.shape, data, raw=True))
        return name

    def add(self, op: str, *operands: str | Tensor, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.weight(x) for x in operands]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def build(self, dtype: torch.dtype, shape: list[int | str], **options: Any) -> kiln.Engine:
        self.nodes[-1].output[0] = "y"
        x = helper.make_tensor_value_info("x", TYPES[dtype], shape)
        graph = helper.make_graph(
            self.nodes, "", [x], [helper.make_empty_tensor_value_info("y")], self.weights
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets)
        return kiln.build(model, device="cuda", precision="fp16", knobs={"cublas": 0}, **options)


def random(*shape: int, spread: float = 1) -> Tensor:
    return (torch.randn(shape, device="cuda") * spread).half()


def measure(engine: kiln.Engine, x: Tensor, want: Tensor) -> tuple[float, str]:
    """The microseconds, and the error with the kernel's name."""
    y = torch.empty(want.shape, dtype=torch.float16, device="cuda")
    context = engine.context()
    ms = median_ms(
        lambda: context.enqueue({"x": x}, {"y": y}, stream=torch.cuda.current_stream().cuda_stream)
    )
    error = float((y.float() - want).norm() / want.norm())
    if not error < 0.005:
        sys.exit(f"{engine.layers[-1].tactic} is off by {error:.2%}")
    return 1e3 * ms, f"{error:.3%} | {engine.layers[-1].tactic}"


def float_product(x: Tensor, w: Tensor) -> tuple[float, str]:
    model = Model()
    model.add("MatMul", "x", w)
    return measure(model.build(x.dtype, list(x.shape)), x, x.float() @ w.float())


def eight_bit_product(x: Tensor, w: Tensor, dtype: torch.dtype) -> tuple[float, str]:
    model = Model()

    def real(codes: str | Tensor, scale: Tensor) -> str:
        return model.add("DequantizeLinear", codes, scale)

    def quantized(values: Tensor) -> tuple[Tensor, Tensor]:
        scale = values.abs().max() / (127 if dtype == torch.int8 else 440)
        return (values / scale if dtype.is_floating_point else (values / scale).round()).to(dtype), scale

    (x, x_scale), (w, w_scale) = quantized(x), quantized(w)
    model.add("MatMul", real("x", x_scale), real(w, w_scale))
    return measure(model.build(dtype, list(x.shape)), x, (x.float() * x_scale) @ (w.float() * w_scale))


def pruned(w: Tensor) -> Tensor:
    fours = w.view(-1, 4, w.shape[1])
    return fours.scatter(1, fours.abs().topk(2, dim=1, largest=False).indices, 0).view(w.shape)


def large() -> None:
    print("| m x n x k | cuBLASLt, us | kiln, us | Ratio | Error | Kernel |\n|---|--:|--:|--:|--:|---|")
    torch.backends.cuda.preferred_blas_library("cublaslt")
    for m, n, k in LARGE:
        x, w = random(m, k), random(k, n, spread=k**-0.5)
        # The library gets the weights in both layouts.
        peer = 1e3 * min(median_ms(partial(torch.mm, x, right)) for right in (w, w.T.contiguous().T))
        us, notes = float_product(x, w)
        print(f"| {m} x {n} x {k} | {peer:.1f} | {us:.1f} | {peer / us:.2f} | {notes} |", flush=True)


def narrow() -> None:
    print("| 4096 x 4096 x 4096 | us | Times fp16's speed | Error | Kernel |\n|---|--:|--:|--:|---|")
    x, w = random(SIDE, SIDE), random(SIDE, SIDE, spread=SIDE**-0.5)
    rows = {
        "fp16": float_product(x, w),
        "fp16, sparse": float_product(x, pruned(w)),
        "INT8": eight_bit_product(x, w, torch.int8),
        "INT8, sparse": eight_bit_product(x, pruned(w), torch.int8),
        "FP8": eight_bit_product(x, w, torch.float8_e4m3fn),
    }
    for name, (us, notes) in rows.items():
        print(f"| {name} | {us:.1f} | {rows['fp16'][0] / us:.2f} | {notes} |", flush=True)


def cold_layers(bits: int) -> tuple[kiln.Engine, list[Tensor]]:
    """An engine of layers that are all different, and their weights as floats."""
    model, value, matrices = Model(), "x", []
    for _ in range(COLD_LAYERS):
        if bits == 16:
            matrices.append(random(SIDE, SIDE, spread=SIDE**-0.5))
            value = model.add("MatMul", value, matrices[-1])
            continue
        codes = torch.randint(2**bits, (SIDE, SIDE // BLOCK, BLOCK), dtype=torch.uint8, device="cuda")
        scales = random(SIDE, SIDE // BLOCK, spread=SIDE**-0.5 * 12**0.5 / 2**bits)
        matrices.append(((codes.float() - 2 ** (bits - 1)) * scales[..., None]).flatten(1).T)
        packed = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
        sizes = {"K": SIDE, "N": SIDE, "bits": bits, "block_size": BLOCK}
        value = model.add("MatMulNBits", value, packed, scales, domain="com.microsoft", **sizes)
    shapes = {"x": [(1, SIDE), (16, SIDE)]}
    return model.build(torch.float16, ["rows", SIDE], shapes=shapes), matrices


def weights() -> None:
    print("| Weights | Rows | us a layer | Times fp16's speed | Error | Kernel |\n|---|--:|--:|--:|--:|---|")
    wide: dict[int, float] = {}
    for bits in (16, 8, 4):
        engine, matrices = cold_layers(bits)
        for rows in (1, 16):
            x = random(rows, SIDE)
            us, notes = measure(engine, x, reduce(lambda y, w: y @ w.float(), matrices, x.float()))
            speed = wide.setdefault(rows, us) / us
            print(f"| {bits} bits | {rows} | {us / COLD_LAYERS:.2f} | {speed:.2f} | {notes} |", flush=True)


SECTIONS: dict[str, Callable[[], None]] = {"large": large, "narrow": narrow, "weights": weights}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SECTIONS):
        sys.exit(__doc__)
    print(torch.cuda.get_device_name())
    for section in sys.argv[1:] or SECTIONS:
        torch.manual_seed(0)
        print()
        SECTIONS[section]()
