"""A network: what an ONNX parser has read, and the layers that were added by hand."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from kiln import Error, _native
from kiln._network import new_layer
from tensorrt import _layers_data as moving
from tensorrt import _layers_language as language
from tensorrt import _layers_math as math
from tensorrt import _layers_quantization as quantization
from tensorrt._basics import Dims, Weights, float32, int8, int32, to_kiln
from tensorrt._draft import Draft
from tensorrt._enums import CausalMaskKind, DataType, NetworkDefinitionCreationFlag
from tensorrt._layer import ILayer, ITensor
from tensorrt._layers_control import IIfConditional, ILoop
from tensorrt._logging import Logged, reports
from tensorrt._plugins import IPluginV2Layer, IPluginV3, IPluginV3Layer

Shape = Sequence[int]
Layer = TypeVar("Layer", bound=ILayer)


class INetworkDefinition(Logged):
    name = "Unnamed Network 0"
    has_implicit_batch_dimension = property(lambda _: False)

    def __init__(self, builder: Logged, flags: int) -> None:
        self._descend_from(builder)
        self._builder = builder
        self._flags = flags
        self._is_strongly_typed = self.get_flag(NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self._base = _native.Network()  # the inputs, and what was parsed; it has no outputs
        self._parsed: list[ITensor] = []
        self._stored: dict[str, _native.Tensor] = {}  # the parsed weights and constants
        self._rewired: dict[int, ILayer] = {}  # the parsed layers with other inputs, by position
        self._inputs: list[ITensor] = []
        self._shape_outputs: list[ITensor] = []  # those of the outputs that go to the host
        self._refittable: set[str] = set()
        self._outputs: list[ITensor] = []
        self._debugged: list[ITensor] = []
        self._layers: list[ILayer] = []
        self._weight_names: dict[int, str] = {}  # by address
        self._draft: Draft = Draft(self)

    builder = property(lambda self: self._builder)
    flags = property(lambda self: self._flags)
    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    num_layers = property(lambda self: len(self._layers))

    def get_flag(self, flag: Any) -> bool:
        return bool(self._flags >> int(flag) & 1)

    def __len__(self) -> int:
        return len(self._layers)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> ILayer:
        return self._layers[index]

    def __iter__(self) -> Iterator[ILayer]:
        return iter(self._layers)

    def get_layer(self, index: int) -> ILayer | None:
        return self._layers[index] if 0 <= index < len(self._layers) else None

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < len(self._inputs) else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < len(self._outputs) else None

    @reports(None)
    def add_input(self, name: str, dtype: DataType, shape: Shape) -> ITensor:
        if any(each.name == name for each in self._inputs):
            raise Error(f"there is an input named '{name}' already")
        tensor = ITensor(self, self._draft.new_key(), name, None)
        self._edit_base().add_input(tensor._key, to_kiln(dtype), Dims(shape))
        self._inputs.append(tensor)
        return tensor

    @reports(None)
    def mark_output(self, tensor: ITensor) -> None:
        self._require_own(tensor)
        if tensor.is_network_input:
            raise Error(f"'{tensor.name}' is an input\n  fix: mark the output of an identity layer")
        if tensor not in self._outputs:
            self._outputs.append(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        self._outputs = [each for each in self._outputs if each is not tensor]
        self._shape_outputs = [each for each in self._shape_outputs if each is not tensor]

    @reports(False)
    def mark_output_for_shapes(self, tensor: ITensor) -> bool:
        self._require_own(tensor)
        if tensor.is_network_input or tensor.is_network_output:
            raise Error(f"'{tensor.name}' is an input or output already")
        if (
            tensor.dtype not in (DataType.INT32, DataType.INT64)
            or len(tensor.shape) > 1
            or -1 in tensor.shape
        ):
            raise Error(f"'{tensor.name}' is no list of integers of a fixed length")
        self._outputs.append(tensor)
        self._shape_outputs.append(tensor)
        return True

    def unmark_output_for_shapes(self, tensor: ITensor) -> bool:
        is_marked = tensor in self._shape_outputs
        if is_marked:
            self.unmark_output(tensor)
        return is_marked

    @reports(False)
    def mark_debug(self, tensor: ITensor) -> bool:
        self._require_own(tensor)
        if tensor.is_network_input:
            raise Error(f"'{tensor.name}' is an input, which the caller can see already")
        if tensor not in self._debugged:
            self._debugged.append(tensor)
        return True

    def unmark_debug(self, tensor: ITensor) -> bool:
        self._debugged = [each for each in self._debugged if each is not tensor]
        return True

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return tensor in self._debugged

    def set_weights_name(self, weights: Any, name: str) -> bool:
        self._weight_names[Weights(weights).numpy().ctypes.data] = name
        self._draft.reset()
        return True

    def mark_weights_refittable(self, name: str) -> bool:
        self._refittable.add(name)
        return True

    def unmark_weights_refittable(self, name: str) -> bool:
        is_marked = name in self._refittable
        self._refittable.discard(name)
        return is_marked

    def are_weights_marked_refittable(self, name: str) -> bool:
        return name in self._refittable

    # Layers. A mistake in one shows when a shape is read, or in the build.

    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Shape, kernel: Any, bias: Any = None
    ) -> ILayer:
        return self._add(
            math.IConvolutionLayer,
            input,
            num_output_maps=num_output_maps,
            kernel_size_nd=kernel_shape,
            kernel=kernel,
            bias=bias,
        )

    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Shape, kernel: Any, bias: Any = None
    ) -> ILayer:
        return self._add(
            math.IDeconvolutionLayer,
            input,
            num_output_maps=num_output_maps,
            kernel_size_nd=kernel_shape,
            kernel=kernel,
            bias=bias,
        )

    def add_pooling_nd(self, input: ITensor, type: Any, window_size: Shape) -> ILayer:
        return self._add(math.IPoolingLayer, input, type=type, window_size_nd=window_size)

    def add_matrix_multiply(self, input0: ITensor, op0: Any, input1: ITensor, op1: Any) -> ILayer:
        return self._add(math.IMatrixMultiplyLayer, input0, input1, op0=op0, op1=op1)

    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> ILayer:
        return self._add(math.IEinsumLayer, *inputs, equation=equation)

    def add_activation(self, input: ITensor, type: Any) -> ILayer:
        return self._add(math.IActivationLayer, input, type=type)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> ILayer:
        return self._add(math.IParametricReLULayer, input, slopes)

    def add_elementwise(self, input1: ITensor, input2: ITensor, op: Any) -> ILayer:
        return self._add(math.IElementWiseLayer, input1, input2, op=op)

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> ILayer:
        return self._add(math.ISelectLayer, condition, then_input, else_input)

    def add_unary(self, input: ITensor, op: Any) -> ILayer:
        return self._add(math.IUnaryLayer, input, op=op)

    def add_scale(
        self, input: ITensor, mode: Any, shift: Any = None, scale: Any = None, power: Any = None
    ) -> ILayer:
        return self.add_scale_nd(input, mode, shift, scale, power, None)

    def add_scale_nd(
        self,
        input: ITensor,
        mode: Any,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int | None = None,
    ) -> ILayer:
        return self._add(
            math.IScaleLayer,
            input,
            mode=mode,
            shift=shift,
            scale=scale,
            power=power,
            channel_axis=channel_axis,
        )

    def add_softmax(self, input: ITensor) -> ILayer:
        return self._add(math.ISoftMaxLayer, input)

    def add_ragged_softmax(self, input: ITensor, bounds: ITensor) -> ILayer:
        return self._add(math.IRaggedSoftMaxLayer, input, bounds)

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> ILayer:
        return self._add(math.ILRNLayer, input, window_size=window, alpha=alpha, beta=beta, k=k)

    def add_normalization(self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int) -> ILayer:
        return self._add(math.INormalizationLayer, input, scale, bias, axes=axesMask)

    add_normalization_v2 = add_normalization

    def add_reduce(self, input: ITensor, op: Any, axes: int, keep_dims: bool) -> ILayer:
        return self._add(math.IReduceLayer, input, op=op, axes=axes, keep_dims=keep_dims)

    def add_topk(self, input: ITensor, op: Any, k: int, axes: int, indices_type: DataType = int32) -> ILayer:
        return self._add(math.ITopKLayer, input, op=op, k=k, axes=axes, indices_type=indices_type)

    def add_cumulative(
        self, input: ITensor, axis: ITensor, op: Any, exclusive: bool, reverse: bool
    ) -> ILayer:
        return self._add(math.ICumulativeLayer, input, axis, op=op, exclusive=exclusive, reverse=reverse)

    def add_quantize(self, input: ITensor, scale: ITensor, output_type: DataType = int8) -> ILayer:
        return self._add(quantization.IQuantizeLayer, input, scale, to_type=output_type)

    def add_dequantize(self, input: ITensor, scale: ITensor, output_type: DataType = float32) -> ILayer:
        return self._add(quantization.IDequantizeLayer, input, scale, to_type=output_type)

    def add_dynamic_quantize(
        self, input: ITensor, axis: int, block_size: int, output_type: DataType, scale_type: DataType
    ) -> ILayer:
        types = {"to_type": output_type, "scale_type": scale_type}
        return self._add(quantization.IDynamicQuantizeLayer, input, axis=axis, block_size=block_size, **types)

    def add_dynamic_quantize_v2(
        self, input: ITensor, block_shape: Shape, output_type: DataType, scale_type: DataType
    ) -> ILayer:
        types = {"to_type": output_type, "scale_type": scale_type}
        return self._add(quantization.IDynamicQuantizeLayer, input, block_shape=Dims(block_shape), **types)

    def add_attention(
        self, query: ITensor, key: ITensor, value: ITensor, norm_op: Any, causal: bool
    ) -> ILayer:
        kind = CausalMaskKind.UPPER_LEFT if causal else CausalMaskKind.NONE
        return self.add_attention_v2(query, key, value, norm_op, kind)

    def add_attention_v2(
        self, query: ITensor, key: ITensor, value: ITensor, norm_op: Any, causal_kind: Any
    ) -> ILayer:
        return self._add(language.IAttention, query, key, value, norm_op=norm_op, causal_kind=causal_kind)

    def add_kv_cache_update(
        self, cache: ITensor, update: ITensor, write_indices: ITensor, cache_mode: Any
    ) -> ILayer:
        return self._add(language.IKVCacheUpdateLayer, cache, update, write_indices, cache_mode=cache_mode)

    def add_moe(
        self,
        hidden_states: ITensor,
        selected_experts_for_tokens: ITensor,
        scores_for_selected_experts: ITensor,
    ) -> ILayer:
        return self._add(
            language.IMoELayer, hidden_states, selected_experts_for_tokens, scores_for_selected_experts
        )

    @reports(None)
    def add_dist_collective(self, *_arguments: Any, **_keywords: Any) -> None:
        raise Error("an engine of kiln's runs on one device")

    def add_rotary_embedding(
        self,
        input: ITensor,
        cos_cache: ITensor,
        sin_cache: ITensor,
        interleaved: bool,
        rotary_embedding_dim: int,
    ) -> ILayer:
        return self._add(
            language.IRotaryEmbeddingLayer,
            input,
            cos_cache,
            sin_cache,
            interleaved=interleaved,
            rotary_embedding_dim=rotary_embedding_dim,
        )

    def add_constant(self, shape: Shape, weights: Any) -> ILayer:
        return self._add(moving.IConstantLayer, shape=Dims(shape), weights=weights)

    def add_fill(self, shape: Shape, op: Any, output_type: DataType = float32) -> ILayer:
        return self._add(moving.IFillLayer, shape=Dims(shape), operation=op, to_type=output_type)

    def add_shape(self, input: ITensor) -> ILayer:
        return self._add(moving.IShapeLayer, input)

    def add_identity(self, input: ITensor) -> ILayer:
        return self._add(moving.IIdentityLayer, input)

    def add_cast(self, input: ITensor, to_type: DataType) -> ILayer:
        return self._add(moving.ICastLayer, input, to_type=to_type)

    def add_assertion(self, condition: ITensor, message: str) -> ILayer:
        return self._add(moving.IAssertionLayer, condition, message=message)

    def add_shuffle(self, input: ITensor) -> ILayer:
        return self._add(moving.IShuffleLayer, input)

    def add_slice(self, input: ITensor, start: Shape, shape: Shape, stride: Shape) -> ILayer:
        return self._add(moving.ISliceLayer, input, start=start, shape=shape, stride=stride)

    def add_padding_nd(self, input: ITensor, pre_padding: Shape, post_padding: Shape) -> ILayer:
        return self._add(
            moving.IPaddingLayer, input, pre_padding_nd=pre_padding, post_padding_nd=post_padding
        )

    def add_concatenation(self, inputs: Sequence[ITensor]) -> ILayer:
        return self._add(moving.IConcatenationLayer, *inputs)

    def add_squeeze(self, input: ITensor, axes: ITensor) -> ILayer:
        return self._add(moving.ISqueezeLayer, input, axes)

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> ILayer:
        return self._add(moving.IUnsqueezeLayer, input, axes)

    def add_reverse_sequence(self, input: ITensor, sequence_lens: ITensor) -> ILayer:
        return self._add(moving.IReverseSequenceLayer, input, sequence_lens)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> ILayer:
        return self._add(moving.IGatherLayer, input, indices, axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: Any) -> ILayer:
        return self._add(moving.IGatherLayer, input, indices, mode=mode)

    def add_scatter(self, data: ITensor, indices: ITensor, updates: ITensor, mode: Any) -> ILayer:
        return self._add(moving.IScatterLayer, data, indices, updates, mode=mode)

    def add_one_hot(self, indices: ITensor, values: ITensor, depth: ITensor, axis: int) -> ILayer:
        return self._add(moving.IOneHotLayer, indices, values, depth, axis=axis)

    def add_non_zero(self, input: ITensor, indices_type: DataType = int32) -> ILayer:
        return self._add(moving.INonZeroLayer, input, indices_type=indices_type)

    def add_nms(
        self,
        boxes: ITensor,
        scores: ITensor,
        max_output_boxes_per_class: ITensor,
        indices_type: DataType = int32,
    ) -> ILayer:
        return self._add(
            moving.INMSLayer, boxes, scores, max_output_boxes_per_class, indices_type=indices_type
        )

    def add_resize(self, input: ITensor) -> ILayer:
        return self._add(moving.IResizeLayer, input)

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> ILayer:
        return self._add(moving.IGridSampleLayer, input, grid)

    def add_loop(self) -> ILoop:
        return ILoop(self)

    def add_if_conditional(self) -> IIfConditional:
        return IIfConditional(self)

    def add_plugin_v3(
        self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: Any
    ) -> ILayer:
        layer = self._add(IPluginV3Layer, *inputs, *shape_inputs, plugin=plugin)
        layer._shape_inputs = range(len(inputs), layer.num_inputs)
        self._add_outputs(layer, layer._output_count())
        return layer

    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: Any) -> ILayer:
        if isinstance(plugin, IPluginV3):  # a built-in creator gives one kind for both calls
            return self.add_plugin_v3(inputs, [], plugin)
        layer = self._add(IPluginV2Layer, *inputs, plugin=plugin)
        self._add_outputs(layer, plugin.num_outputs)
        return layer

    def _add(self, kind: type[Layer], /, *inputs: ITensor, **settings: Any) -> Layer:
        for tensor in inputs:
            self._require_own(tensor)
        layer = kind(self, list(inputs))
        layer._name = f"(Unnamed Layer* {len(self._layers)}) [{kind._TYPE.name.title()}]"
        layer._values = settings
        self._add_outputs(layer, kind._OUTPUTS)
        self._layers.append(layer)
        return layer

    def _add_outputs(self, layer: ILayer, count: int) -> None:
        for index in range(count):
            name = f"{layer.name}_output{f'_{index}' if index else ''}"
            layer._outputs.append(ITensor(self, self._draft.new_key(), name, layer))

    def _require_own(self, tensor: object) -> None:
        if not isinstance(tensor, ITensor):
            raise TypeError(f"expected a tensor, not {type(tensor).__name__}")
        if tensor._network is not self:
            raise Error(f"'{tensor.name}' belongs to another network")

    def _edit_base(self) -> _native.Network:
        self._draft.reset()
        return self._base

    def _with_outputs(self) -> _native.Network:
        for tensor in self._outputs + self._debugged:
            self._draft.write(tensor._producer)
        assertions = [layer for layer in self._layers if isinstance(layer, moving.IAssertionLayer)]
        for layer in assertions:
            self._draft.write(layer)
        model = self._draft.model.copy()
        for layer in assertions if self._outputs else []:
            self._add_check(model, layer)
        for tensor in self._outputs:
            model.mark_output(tensor._key)
        return model

    def _add_check(self, model: _native.Network, assertion: moving.IAssertionLayer) -> None:
        output, unchecked = self._outputs[0]._key, self._draft.new_key()
        model.rename_value(output, unchecked)
        [condition] = (unchecked if each._key == output else each._key for each in assertion._inputs if each)
        check = new_layer(
            "Assert", [condition, unchecked], [output], {"message": assertion.message}, assertion.name
        )
        check.domain = "kiln"
        model.add_layer(check)

    def _aliases(self) -> dict[str, str]:
        """By output, the input that it updates."""
        updates = (layer for layer in self._layers if isinstance(layer, language.IKVCacheUpdateLayer))
        pairs = ((layer._outputs[0], layer._inputs[0]) for layer in updates)
        return {
            new.name: old.name for new, old in pairs if new.is_network_output and old and old.is_network_input
        }

    def _size_inputs(self) -> list[str]:
        integers = any(tensor.dtype in (DataType.INT32, DataType.INT64) for tensor in self._inputs)
        return self._with_outputs().size_inputs() if integers else []

    def _to_kiln(self) -> _native.Network:
        if not self._outputs:
            raise Error("the network has no output")
        model = self._with_outputs()
        model.describe([tensor._key for tensor in self._outputs])  # raises for the mistakes in its layers
        named = dict.fromkeys(self._inputs + self._outputs + self._debugged + self._parsed)
        renamed = [tensor for tensor in named if tensor.name != tensor._key]
        detours = [self._draft.new_key() for _ in renamed]  # two tensors may have swapped names
        for tensor, detour in zip(renamed, detours, strict=True):
            model.rename_value(tensor._key, detour)
        for tensor, detour in zip(renamed, detours, strict=True):
            model.rename_value(detour, tensor.name)
        for ports, set_type in ((self._inputs, model.set_input_type), (self._outputs, model.set_output_type)):
            for tensor in ports:
                if tensor._io_type is not None:
                    set_type(tensor.name, to_kiln(tensor._io_type))
        return model

    def _weight_roles(self) -> list[tuple[str, str, str]]:
        return [
            (layer.name, *role)
            for layer, written in self._draft.written.items()
            for role in written.roles.items()
        ]
