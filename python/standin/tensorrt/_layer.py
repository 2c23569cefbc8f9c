"""Tensors and layers. A layer stays editable, and becomes ONNX layers when a shape or a build needs it."""

from typing import TYPE_CHECKING, Any, ClassVar

from kiln import Error
from tensorrt._basics import Dims, InvalidDims, from_kiln
from tensorrt._enums import DataType, TensorFormat, TensorLocation
from tensorrt._logging import Logged, Refused, reports

if TYPE_CHECKING:
    from tensorrt._draft import Writer
    from tensorrt._network import INetworkDefinition
    from tensorrt._parsed import Node


class ITensor(Logged):
    allowed_formats = 1 << int(TensorFormat.LINEAR)
    dynamic_range = Refused(None, "ranges come from Q/DQ layers, or from a calibrator and its cache")

    def __init__(self, network: "INetworkDefinition", key: str, name: str, producer: "ILayer | None") -> None:
        self._descend_from(network)
        self._network = network
        self._key = key  # its name in kiln's network, which never changes
        self._name = name
        self._producer = producer
        self._io_type: DataType | None = None
        self._size_names: dict[int, str] = {}

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @reports(InvalidDims())
    def _get_shape(self) -> Dims:
        return Dims(self._network._draft.describe(self).shape)

    @reports(None)
    def _set_shape(self, shape: Any) -> None:
        if not self.is_network_input:
            raise Error(f"the shape of '{self.name}' follows from its layer")
        names = [self._size_names.get(axis, "") for axis in range(len(shape))]
        self._network._edit_base().set_input_shape(self._key, Dims(shape), names)

    shape = property(_get_shape, _set_shape)

    @reports(DataType.FLOAT)
    def _get_dtype(self) -> DataType:
        return self._io_type or from_kiln(self._network._draft.describe(self).dtype)

    @reports(None)
    def _set_dtype(self, dtype: DataType) -> None:
        if dtype in (DataType.INT8, DataType.FP8, DataType.INT4, DataType.FP4) and dtype != self.dtype:
            raise Error(
                f"'{self.name}' cannot become {dtype.name}, which needs a scale\n  fix: add a Q/DQ layer"
            )
        self._io_type = dtype

    dtype = property(_get_dtype, _set_dtype, doc="Assigning sets the type that it has as an input or output.")

    @property
    def is_network_input(self) -> bool:
        return self in self._network._inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network._outputs

    @reports(False)
    def _get_is_shape_tensor(self) -> bool:
        if self.is_network_input:
            return self._key in self._network._size_inputs()
        return self in self._network._shape_outputs

    is_shape_tensor = property(_get_is_shape_tensor)

    is_execution_tensor = property(lambda self: not self.is_shape_tensor)

    @property
    def location(self) -> Any:
        return TensorLocation.HOST if self.is_shape_tensor else TensorLocation.DEVICE

    def set_dimension_name(self, index: int, name: str) -> None:
        self._size_names[index] = name
        self.shape = self.shape

    def get_dimension_name(self, index: int) -> str:
        return self._size_names.get(index, "")


class Setting:
    """A parameter of a layer."""

    def __init__(self, default: Any = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: "ILayer | None", owner: type) -> Any:
        if layer is None:
            return self
        return layer._node[self._name] if layer._node else layer._values.get(self._name, self._default)

    def __set__(self, layer: "ILayer", value: Any) -> None:
        (layer._node or layer._values)[self._name] = value
        layer._network._draft.forget(layer)


class Kind(Setting):
    """The kind of pooling or activation. As in TensorRT it hides the layer's type, unless that is parsed."""

    def __get__(self, layer: "ILayer | None", owner: type) -> Any:
        return layer._type if layer is not None and layer._node else super().__get__(layer, owner)


class ILayer(Logged):
    _TYPE: ClassVar[Any] = None
    _OUTPUTS: ClassVar[int] = 1
    # Those from the constructor's on stand in for settings.
    _MOST_INPUTS: ClassVar[int] = 0
    # Whether what it writes reads nothing but its inputs.
    _STANDS_ALONE: ClassVar[bool] = True
    # Whether a size of its result may be fixed only because two dynamic ones are related.
    _RELATES_SIZES: ClassVar[bool] = False

    metadata = ""

    def __init__(self, network: "INetworkDefinition", inputs: "list[ITensor | None]") -> None:
        self._descend_from(network)
        self._network = network
        self._inputs = inputs
        self._outputs: list[ITensor] = []
        self._type = self._TYPE
        self._name = ""
        self._node: Node | None = None  # if it is from an ONNX model
        self._values: dict[str, Any] = {}
        self._precision: DataType | None = None
        self._output_types: dict[int, DataType] = {}

    def __dir__(self) -> list[str]:
        names = [*dir(ILayer), *self._node.names()] if self._node else super().__dir__()
        return [name for name in names if not name.startswith("_") and name != "logger"]

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        if self._node:
            self._node.source.name = name
            self._node.commit()
        self._network._draft.forget(self)

    @property
    def type(self) -> Any:
        return self._type

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < len(self._inputs) else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < len(self._outputs) else None

    def set_input(self, index: int, tensor: ITensor) -> None:
        self._network._require_own(tensor)
        if not 0 <= index < max(len(self._inputs), self._MOST_INPUTS):
            raise Error(f"layer '{self.name}' takes no input {index} in kiln")
        if self._node:
            self._node.connect(index, tensor)
            self._node.commit()
            return
        self._inputs += [None] * (index + 1 - len(self._inputs))
        self._inputs[index] = tensor
        self._network._draft.forget(self)

    @property
    def precision(self) -> DataType:
        return self._precision or DataType.FLOAT

    @precision.setter
    def precision(self, dtype: DataType) -> None:
        self._precision = dtype

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self._precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._output_types[index] = dtype

    def get_output_type(self, index: int) -> Any:
        return self._output_types.get(index) or self._outputs[index].dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)

    def _wanted_type(self) -> DataType | None:
        """kiln gives a layer and its results one type: the wider, if both are asked for."""
        asked = [dtype for dtype in (self._precision, *self._output_types.values()) if dtype is not None]
        return max(asked, key=lambda dtype: dtype.itemsize, default=None)

    def _needs(self) -> "list[ILayer]":
        """The layers to write before this one."""
        return [
            tensor._producer for tensor in self._inputs if tensor is not None and tensor._producer is not None
        ]

    def _write(self, w: "Writer") -> str | list[str]:
        """Writes ONNX layers, and returns the values that are its outputs."""
        raise NotImplementedError
