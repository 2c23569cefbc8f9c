"""Layers that make, move or pick elements, as ONNX layers."""

from typing import Any

import numpy as np

from kiln import Error
from tensorrt._basics import Weights, float32, int32, int64
from tensorrt._draft import Writer
from tensorrt._enums import (
    BoundingBoxFormat,
    DataType,
    FillOperation,
    GatherMode,
    InterpolationMode,
    LayerType,
    ResizeCoordinateTransformation,
    ResizeRoundMode,
    SampleMode,
    ScatterMode,
)
from tensorrt._layer import ILayer, Setting

_ROUNDINGS = {
    "HALF_UP": "round_prefer_ceil",
    "HALF_DOWN": "round_prefer_floor",
    "FLOOR": "floor",
    "CEIL": "ceil",
}
_GRID_PADDINGS = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}


class IConstantLayer(ILayer):
    _TYPE = LayerType.CONSTANT
    shape = Setting()
    weights = Setting()

    def _write(self, w: Writer) -> str:
        if Weights(self.weights).size != np.prod(self.shape):
            raise Error(f"{Weights(self.weights).size} weights do not fill the shape {self.shape}")
        return w.weight("CONSTANT", self.weights, self.shape)


class IFillLayer(ILayer):
    _TYPE = LayerType.FILL
    _MOST_INPUTS = 3
    shape = Setting()
    operation = Setting()
    alpha = Setting(0.0)
    beta = Setting(1.0)
    to_type = Setting(float32)

    def _write(self, w: Writer) -> str:
        sizes = w.sizes(0, self.shape)
        rank = w.port(0).shape[0] if w[0] else len(self.shape)
        dtype = int64 if self.to_type in (int32, int64) else float32
        kind, number = ("value_int", int) if dtype == int64 else ("value_float", float)
        alpha, beta = (
            w.cast(w[index] or w("Constant", **{kind: number(value)}), dtype)
            for index, value in ((1, self.alpha), (2, self.beta))
        )
        zeros = w("ConstantOfShape", sizes)
        if self.operation == FillOperation.RANDOM_UNIFORM:
            filled = w("Add", alpha, w("Mul", w("RandomUniformLike", zeros), w("Sub", beta, alpha)))
        elif self.operation == FillOperation.RANDOM_NORMAL:
            filled = w("Add", alpha, w("Mul", w("RandomNormalLike", zeros), beta))
        else:
            filled = w("Add", w.cast(zeros, dtype), alpha)
            for axis in range(rank):
                step = w("Gather", w("Expand", beta, w.ints([rank])), w.ints(axis))
                along = w.positions(w("Gather", sizes, w.ints(axis)), axis, rank)
                filled = w("Add", filled, w("Mul", w.cast(along, dtype), step))
        return w.cast(filled, self.to_type)


class IShapeLayer(ILayer):
    _TYPE = LayerType.SHAPE

    def _write(self, w: Writer) -> str:
        return w("Shape", w[0])


class IIdentityLayer(ILayer):
    _TYPE = LayerType.IDENTITY

    def set_output_type(self, index: int, dtype: DataType) -> None:
        super().set_output_type(index, dtype)
        self._network._draft.forget(self)

    def _wanted_type(self) -> DataType | None:
        return self._precision if self._node is None else super()._wanted_type()

    def _write(self, w: Writer) -> str:
        return w.cast(w[0], self._output_types[0]) if 0 in self._output_types else w[0]


class ICastLayer(ILayer):
    _TYPE = LayerType.CAST
    to_type = Setting()

    def _write(self, w: Writer) -> str:
        return w.cast(w[0], self.to_type)


class IAssertionLayer(ILayer):
    """The network checks its condition on the way to the first output."""

    _TYPE = LayerType.ASSERTION
    _OUTPUTS = 0
    message = Setting()

    def _write(self, w: Writer) -> list[str]:
        return []


class IShuffleLayer(ILayer):
    _TYPE = LayerType.SHUFFLE
    _RELATES_SIZES = True
    _MOST_INPUTS = 2
    first_transpose = Setting()
    reshape_dims = Setting()
    second_transpose = Setting()
    zero_is_placeholder = Setting(True)

    def _write(self, w: Writer) -> str:
        x = w[0] if self.first_transpose is None else w("Transpose", w[0], perm=list(self.first_transpose))
        if w[1] or self.reshape_dims is not None:
            x = w("Reshape", x, w.sizes(1, self.reshape_dims), allowzero=not self.zero_is_placeholder)
        return x if self.second_transpose is None else w("Transpose", x, perm=list(self.second_transpose))


class ISliceLayer(ILayer):
    _TYPE = LayerType.SLICE
    _MOST_INPUTS = 5
    start = Setting()
    shape = Setting()
    stride = Setting()
    axes = Setting()
    mode = Setting(SampleMode.STRICT_BOUNDS)

    def _write(self, w: Writer) -> str:
        lists = [
            w.sizes(index, setting) for index, setting in enumerate((self.start, self.shape, self.stride), 1)
        ]
        x = w[0]
        for position, axis in enumerate(range(w.rank()) if self.axes is None else self.axes):
            start, count, step = (w("Gather", each, w.ints(position)) for each in lists)
            x = self._sample(w, x, axis % w.rank(), w("Add", start, w("Mul", w.positions(count, 0, 1), step)))
        return x

    def _sample(self, w: Writer, x: str, axis: int, places: str) -> str:
        size = w.extent(x, axis)
        last = w("Sub", size, w.ints(1))
        if self.mode == SampleMode.STRICT_BOUNDS:  # a place before the start must not count from the end
            inside = w("Where", w("Less", places, w.ints(0)), size, places)
        elif self.mode == SampleMode.WRAP:
            inside = w("Mod", places, size)
        elif self.mode == SampleMode.REFLECT:
            phase = w("Mod", places, w("Max", w("Add", last, last), w.ints(1)))
            inside = w("Sub", last, w("Abs", w("Sub", last, phase)))
        else:
            inside = w("Clip", places, w.ints(0), last)
        picked = w("Gather", x, inside, axis=axis)
        if self.mode != SampleMode.FILL:
            return picked
        unmoved = w("Reshape", w("Equal", inside, places), w.ints([-1] + [1] * (w.rank() - axis - 1)))
        return w("Where", unmoved, picked, w("CastLike", w[4], x) if w[4] else w.number(0, x))


class IPaddingLayer(ILayer):
    _TYPE = LayerType.PADDING
    pre_padding_nd = Setting()
    post_padding_nd = Setting()

    def _write(self, w: Writer) -> str:
        axes = list(range(-len(self.pre_padding_nd), 0))
        return w("Pad", w[0], w.ints([*self.pre_padding_nd, *self.post_padding_nd]), "", w.ints(axes))


class IConcatenationLayer(ILayer):
    _TYPE = LayerType.CONCATENATION
    axis = Setting()

    def _write(self, w: Writer) -> str:
        return w("Concat", *w.inputs(), axis=max(w.rank() - 3, 0) if self.axis is None else self.axis)


class ISqueezeLayer(ILayer):
    _TYPE = LayerType.SQUEEZE

    def _write(self, w: Writer) -> str:
        return w("Squeeze", w[0], w.sizes(1, None))


class IUnsqueezeLayer(ILayer):
    _TYPE = LayerType.UNSQUEEZE

    def _write(self, w: Writer) -> str:
        return w("Unsqueeze", w[0], w.sizes(1, None))


class IReverseSequenceLayer(ILayer):
    _TYPE = LayerType.REVERSE_SEQUENCE
    batch_axis = Setting(1)
    sequence_axis = Setting(0)

    def _write(self, w: Writer) -> str:
        return w(
            "ReverseSequence",
            w[0],
            w.sizes(1, None),
            batch_axis=self.batch_axis,
            time_axis=self.sequence_axis,
        )


class IGatherLayer(ILayer):
    _TYPE = LayerType.GATHER
    mode = Setting(GatherMode.DEFAULT)
    axis = Setting(0)
    num_elementwise_dims = Setting(0)

    def _write(self, w: Writer) -> str:
        if self.mode == GatherMode.ND:
            return w("GatherND", w[0], w.sizes(1, None), batch_dims=self.num_elementwise_dims)
        if self.num_elementwise_dims:
            raise Error("only GatherMode.ND takes elementwise dimensions")
        return w(
            "GatherElements" if self.mode == GatherMode.ELEMENT else "Gather", w[0], w[1], axis=self.axis
        )


class IScatterLayer(ILayer):
    _TYPE = LayerType.SCATTER
    mode = Setting()
    axis = Setting(0)

    def _write(self, w: Writer) -> str:
        operands = w[0], w.sizes(1, None), w[2]
        return (
            w("ScatterND", *operands)
            if self.mode == ScatterMode.ND
            else w("ScatterElements", *operands, axis=self.axis)
        )


class IOneHotLayer(ILayer):
    _TYPE = LayerType.ONE_HOT
    axis = Setting()

    def _write(self, w: Writer) -> str:
        return w("OneHot", w[0], w[2], w[1], axis=self.axis)


class INonZeroLayer(ILayer):
    _TYPE = LayerType.NON_ZERO
    indices_type = Setting(int32)

    def _write(self, w: Writer) -> str:
        return w.cast(w("NonZero", w[0]), self.indices_type)


class INMSLayer(ILayer):
    """Gives rows of (picture, class, box), by picture and then by falling score, and their number."""

    _TYPE = LayerType.NMS
    _OUTPUTS = 2
    _MOST_INPUTS = 5
    indices_type = Setting(int32)
    bounding_box_format = Setting(BoundingBoxFormat.CORNER_PAIRS)

    def _write(self, w: Writer) -> list[str]:
        if w.rank() != 3:
            raise Error("all classes must share their boxes")
        overlap, least = (w[index] or w.number(0, w[1]) for index in (3, 4))
        centered = self.bounding_box_format == BoundingBoxFormat.CENTER_SIZES
        scores = w("Transpose", w[1], perm=[0, 2, 1])
        rows = w(
            "NonMaxSuppression", w[0], scores, w.sizes(2, None), overlap, least, center_point_box=centered
        )
        count = w("Shape", rows, end=1)
        rows = w("Gather", rows, w.several(2, "TopK", w("GatherND", scores, rows), count)[1])
        pictures = w("Gather", rows, w.ints(0), axis=1)
        rows = w("Gather", rows, w.several(2, "TopK", pictures, count, largest=False)[1])
        return [w.cast(rows, self.indices_type), w.cast(w("Squeeze", count), int32)]


class IResizeLayer(ILayer):
    _TYPE = LayerType.RESIZE
    _MOST_INPUTS = 2
    resize_mode = Setting(InterpolationMode.NEAREST)
    coordinate_transformation = Setting(ResizeCoordinateTransformation.ASYMMETRIC)
    nearest_rounding = Setting(ResizeRoundMode.FLOOR)
    cubic_coeff = Setting(-0.75)
    exclude_outside = Setting(0)
    shape = Setting()
    scales = Setting()

    def _write(self, w: Writer) -> str:
        by_size = w[1] or self.scales is None
        target = (
            ["", w.sizes(1, self.shape)]
            if by_size
            else [w("Constant", value_floats=[float(scale) for scale in self.scales])]
        )
        attributes: dict[str, Any] = {
            "mode": self.resize_mode.name.lower(),
            "coordinate_transformation_mode": self.coordinate_transformation.name.lower(),
            "nearest_mode": _ROUNDINGS[self.nearest_rounding.name],
            "cubic_coeff_a": float(self.cubic_coeff),
            "exclude_outside": self.exclude_outside,
        }
        result = w("Resize", w[0], "", *target, **attributes)
        w.nodes[-1].opset = 18  # the last in which corners align with those of the rounded size
        return result


class IGridSampleLayer(ILayer):
    _TYPE = LayerType.GRID_SAMPLE
    interpolation_mode = Setting(InterpolationMode.LINEAR)
    align_corners = Setting(False)
    sample_mode = Setting(SampleMode.FILL)

    def _write(self, w: Writer) -> str:
        if self.sample_mode.name not in _GRID_PADDINGS:
            raise Error(f"a grid cannot be sampled with {self.sample_mode.name}")
        mode, padding = self.interpolation_mode.name.lower(), _GRID_PADDINGS[self.sample_mode.name]
        return w(
            "GridSample", w[0], w[1], mode=mode, padding_mode=padding, align_corners=bool(self.align_corners)
        )
