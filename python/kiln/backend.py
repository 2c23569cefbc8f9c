"""ONNX's back-end interface. It needs the `onnx` package, and computes without TF32.

outputs = kiln.backend.prepare(model, "CUDA").run([array])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

import kiln


class KilnRep(BackendRep):
    """A prepared model."""

    def __init__(self, engine: kiln.Engine) -> None:
        self.engine = engine

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in order, or as one array. The outputs go by position and by name."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.engine.inputs]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise kiln.Error(f"the model takes {len(names)} inputs {names}, not {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        outputs = self.engine.run(inputs, **kwargs)
        return namedtupledict("Outputs", list(outputs))(*outputs.values())


class KilnBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> KilnRep:
        """`device` is "CPU", "CUDA" or "CUDA:N". Further options are those of `kiln.build`."""
        return KilnRep(kiln.build(model, device=device.lower(), **{"tf32": False, **kwargs}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, one for each input that it names, under `opset_version` or the newest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        graph = onnx.helper.make_graph([node], "node", declared, results)
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = device.lower()
        return ("cuda:0" if name == "cuda" else name) in kiln.devices()


is_compatible = KilnBackend.is_compatible
prepare = KilnBackend.prepare
run_model = KilnBackend.run_model
run_node = KilnBackend.run_node
supports_device = KilnBackend.supports_device
