"""Layers that quantise, as ONNX layers."""

from typing import Any

from kiln import Error
from tensorrt._basics import float32, fp4, fp8, onnx_code
from tensorrt._draft import Writer
from tensorrt._enums import LayerType
from tensorrt._layer import ILayer, Setting

_LARGEST = {fp4: 6.0, fp8: 448.0}


class _QuantizationLayer(ILayer):
    _MOST_INPUTS = 3
    axis = Setting(-1)
    to_type = Setting()

    def _scaled(self, w: Writer, op_type: str, **attributes: Any) -> str:
        sizes = zip(w.port().shape, w.port(1).shape, strict=False)
        blocks = [(axis, -(-size // count)) for axis, (size, count) in enumerate(sizes) if size != count]
        if w.rank(1) == w.rank() > 1 and len(blocks) == 1:
            attributes |= {"axis": blocks[0][0], "block_size": blocks[0][1]}
        return w(op_type, w[0], w[1], w[2], **{"axis": self.axis} | attributes)


class IQuantizeLayer(_QuantizationLayer):
    _TYPE = LayerType.QUANTIZE

    def _write(self, w: Writer) -> str:
        return self._scaled(w, "QuantizeLinear", output_dtype=onnx_code(self.to_type))


class IDequantizeLayer(_QuantizationLayer):
    _TYPE = LayerType.DEQUANTIZE

    def _write(self, w: Writer) -> str:
        return w.cast(self._scaled(w, "DequantizeLinear"), self.to_type)


class IDynamicQuantizeLayer(ILayer):
    """Gives the codes, and for each block the scale that maps its largest magnitude to the largest code.

    A second input is a factor that all scales share, and that the second output leaves out.
    """

    _TYPE = LayerType.DYNAMIC_QUANTIZE
    _OUTPUTS = 2
    _MOST_INPUTS = 2
    axis = Setting(-1)
    block_size = Setting()
    block_shape = Setting()  # instead of those two; -1 is a whole axis
    to_type = Setting()
    scale_type = Setting()

    def _write(self, w: Writer) -> list[str]:
        if self.to_type not in _LARGEST:
            raise Error(f"the codes must be FP4 or FP8, not {self.to_type.name}")
        rank = w.rank()
        block = self.block_shape or [
            self.block_size if axis == self.axis % rank else 1 for axis in range(rank)
        ]
        if len(block) != rank:
            raise Error(f"a block of {block} does not have rank {rank}")
        sizes = []
        for axis, size in enumerate(block):
            whole = w("Unsqueeze", w.extent(w[0], axis), w.ints([0]))
            within = whole if size == -1 else w.ints([size])
            sizes += [w("Div", whole, within), within]
        blocks = w("Reshape", w.cast(w[0], float32), w("Concat", *sizes, axis=0), allowzero=True)
        inner = w.ints(list(range(1, 2 * rank, 2)))

        shared = w.cast(w[1], float32) if w[1] else w.number(1, blocks)
        exact = w("Div", w("ReduceMax", w("Abs", blocks), inner), w.number(_LARGEST[self.to_type], blocks))
        scales = w.cast(w("Div", exact, shared), self.scale_type)
        steps = w("Mul", w.cast(scales, float32), shared)
        zero = w.number(0, blocks)
        codes = w("Where", w("Equal", steps, zero), zero, w("Div", blocks, steps))
        return [w.cast(w("Reshape", codes, w("Shape", w[0])), self.to_type), w("Squeeze", scales, inner)]
