"""From an ONNX model to a network."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from kiln import Error, _arrays, _native
from tensorrt._basics import Flags
from tensorrt._enums import ErrorCode, OnnxParserFlag
from tensorrt._layer import ITensor
from tensorrt._logging import ILogger, Logged, library_log, reports
from tensorrt._network import INetworkDefinition
from tensorrt._parsed import parsed_layer

_NODE_PROBLEM = re.compile(r"^\s*(node '(.*?)' \((.*?)\): (.*))$", re.MULTILINE)


@dataclass(frozen=True, repr=False)
class ParserError:
    """Of one node, or with an index of -1 of the whole model. It has no place in kiln's source."""

    _code: Any
    _description: str
    _node: int = -1
    _name: str = ""
    _operator: str = ""

    def code(self) -> Any:
        return self._code

    def desc(self) -> str:
        return self._description

    def node(self) -> int:
        return self._node

    def node_name(self) -> str:
        return self._name

    def node_operator(self) -> str:
        return self._operator

    def file(self) -> str:
        return ""

    def line(self) -> int:
        return -1

    func = file

    def __repr__(self) -> str:
        return self.desc()


class ModelReader(Logged):
    """What the parser and its refitter share: the errors, and reading a model in steps."""

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self._errors: list[ParserError] = []
        self._model: _native.Network | None = None

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError:
        return self._errors[index]

    def clear_errors(self) -> None:
        self._errors.clear()

    def load_model_proto(self, model: Any, path: str | None = None) -> bool:
        folder = os.path.dirname(path or "")
        return self._load(lambda: _native.parse_onnx(np.frombuffer(model, np.uint8), folder))

    @reports(False)
    def load_initializer(self, name: str, data: int, size: int) -> bool:
        old = self._loaded().weights().get(name)
        if old is None:
            raise Error(f"the model has no initializer named '{name}'")
        view = _arrays.host_view(data, old.dtype, [math.prod(old.shape)], False)
        if size != view.nbytes:
            raise Error(f"initializer '{name}' has {view.nbytes} bytes, not {size}")
        self._loaded().set_weight(name, _arrays.to_tensor(view.reshape(old.shape).copy(), name))
        return True

    def _load(self, read: Callable[[], _native.Network]) -> bool:
        self._model = None
        return self._attempt(ErrorCode.MODEL_DESERIALIZE_FAILED, lambda: setattr(self, "_model", read()))

    def _loaded(self) -> _native.Network:
        if self._model is None:
            raise Error("no model is loaded\n  fix: call load_model_proto first")
        return self._model

    def _attempt(self, code: Any, work: Callable[[], None]) -> bool:
        try:
            with library_log(self.logger):
                work()
        except Error as error:
            self._errors += self._errors_of_nodes(str(error)) or [ParserError(code, str(error))]
            self._report(str(error))
            return False
        return True

    def _errors_of_nodes(self, text: str) -> list[ParserError]:
        layers = self._model.layers() if self._model else []
        positions = {each.name or next(iter(each.outputs), ""): place for place, each in enumerate(layers)}
        errors = []
        for description, name, operator, reason in _NODE_PROBLEM.findall(text):
            is_unsupported = "not supported" in reason or "unknown operator" in reason
            code = ErrorCode.UNSUPPORTED_NODE if is_unsupported else ErrorCode.INVALID_NODE
            errors.append(ParserError(code, description, positions.get(name, -1), name, operator))
        return errors


class OnnxParser(ModelReader, Flags):
    flags = 1 << int(OnnxParserFlag.NATIVE_INSTANCENORM)

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        super().__init__(logger)
        self._network = network
        self._subgraphs: list[tuple[bool, list[int]]] = []

    def parse(self, model: Any, path: str | None = None) -> bool:
        return self.load_model_proto(model, path) and self.parse_model_proto()

    def parse_from_file(self, model: str) -> bool:
        return self._load(lambda: _native.read_onnx(model)) and self.parse_model_proto()

    def parse_model_proto(self) -> bool:
        overriding = 1 << int(OnnxParserFlag.ENABLE_PLUGIN_OVERRIDE)
        if self.flags & ~overriding != OnnxParser.flags:
            self._hint("a parser flag for DLA or instance norms", "it has one way to read each operator")
        return self._attempt(ErrorCode.INVALID_GRAPH, lambda: self._adopt(self._loaded().copy()))

    def supports_operator(self, op_name: str) -> bool:
        return _native.supports_operator(op_name, "")

    def supports_model_v2(self, model: Any, path: str | None = None) -> bool:
        """Parses the model, and cuts its nodes into runs that are all supported or all not."""
        earlier = len(self._errors)
        is_parsed = self.parse(model, path)
        refused = {error.node() for error in self._errors[earlier:]}
        nodes = range(len(self._model.layers()) if self._model else 0)
        runs = groupby(nodes, lambda node: node not in refused and -1 not in refused)
        self._subgraphs = [(is_supported, list(run)) for is_supported, run in runs]
        return is_parsed

    @property
    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def is_subgraph_supported(self, index: int) -> bool:
        return self._subgraphs[index][0]

    def get_subgraph_nodes(self, index: int) -> list[int]:
        return self._subgraphs[index][1]

    def get_layer_output_tensor(self, name: str, i: int) -> ITensor | None:
        return next((layer.get_output(i) for layer in self._network if layer.name == name), None)

    def set_builder_config(self, builder_config: object) -> bool:
        """A parser consults it only for the DLA, which the build refuses."""
        return True

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []

    def _adopt(self, model: _native.Network) -> None:
        network = self._network
        if network.num_inputs or network.num_layers:
            raise Error("a model can be parsed only into an empty network")
        if self.get_flag(OnnxParserFlag.ENABLE_PLUGIN_OVERRIDE):
            model.override_with_plugins()
        outputs = list(dict.fromkeys(port.name for port in model.outputs()))
        model.describe(outputs)  # raises for what kiln cannot run
        for name in outputs:
            model.unmark_output(name)

        tensors: dict[str, ITensor] = {}

        def tensor(name: str) -> ITensor:
            if name not in tensors:
                tensors[name] = ITensor(network, name, name, None)
            return tensors[name]

        for port in model.inputs():
            network._inputs.append(tensor(port.name))
            tensor(port.name)._size_names = {
                axis: name for axis, name in enumerate(port.size_names) if port.shape[axis] < 0
            }
        network._stored = model.weights()
        for position, source in enumerate(model.layers()):
            network._layers.append(parsed_layer(network, position, source, tensor))
            if source.op_type == "Constant" and "value" in source.attributes:
                network._stored[source.outputs[0]] = source.attributes["value"]
        network._outputs = [tensor(name) for name in outputs]
        network._parsed = list(tensors.values())
        network._base = model
        network._draft.reset()
        with suppress(Error):  # a node that no output needs may be one that kiln cannot run
            network._draft.describe_all(list(tensors))
