"""`torch.compile(model, backend="kiln")`, for inference. Importing this module registers the name.

Each graph that PyTorch captures is exported to ONNX and built once for every set of input shapes.
`options={...}` are keywords of `kiln.build`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import kiln


class _Specialized(torch.nn.Module):
    """A captured graph as a function of its tensors alone: the sizes among its arguments are fixed."""

    def __init__(self, graph: torch.nn.Module, arguments: Sequence[Any], fed: Sequence[int]) -> None:
        super().__init__()
        self.graph = graph
        self.fed = fed
        self.fixed = {position: value for position, value in enumerate(arguments) if position not in fed}
        self.kept = torch.nn.ParameterDict()
        for position, value in self.fixed.items():
            if isinstance(value, torch.nn.Parameter):
                self.kept[str(position)] = value

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        arguments = self.fixed | dict(zip(self.fed, tensors, strict=True))
        arguments |= {int(position): value for position, value in self.kept.items()}
        results = self.graph(*(arguments[position] for position in sorted(arguments)))
        return tuple(result for result in results if isinstance(result, torch.Tensor))


class _Compiled:
    """One engine. Parameters become its weights, and every other tensor is an input."""

    def __init__(self, graph: torch.nn.Module, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.fed = [position for position, value in enumerate(arguments) if _is_input(value)]
        # The parameters stay alive, so that no other takes the identity by which this engine is found.
        self.parameters = [value for value in arguments if isinstance(value, torch.nn.Parameter)]
        trial = [value.detach().clone() if _is_input(value) else value for value in arguments]
        versions = [trial[position]._version for position in self.fed]
        results = graph(*trial)
        if versions != [trial[position]._version for position in self.fed]:
            raise kiln.Error(
                "the model changes a tensor in place that outlives the call\n  fix: call .eval()"
            )
        self.places = [result.device if isinstance(result, torch.Tensor) else None for result in results]
        self.constants = [None if isinstance(result, torch.Tensor) else result for result in results]

        exported = torch.onnx.export(
            _Specialized(graph, arguments, self.fed).eval(),
            tuple(trial[position] for position in self.fed),
            input_names=[f"input{position}" for position in self.fed],
            dynamo=True,
            verbose=False,
        )
        gpus = [value.device for value in arguments if isinstance(value, torch.Tensor) and value.is_cuda]
        requested = str(gpus[0] if gpus else "cpu")
        self.engine = kiln.build(exported.model_proto, **{"device": requested, **options})
        self.device = torch.device(self.engine.device)
        self.inputs = [port.name for port in self.engine.inputs]
        self.outputs = [output.name for output in exported.model_proto.graph.output]
        # PyTorch's allocator is much faster than the driver's, so it provides the outputs of known shape.
        self.fixed = {
            port.name: (port.shape, getattr(torch, port.dtype.name))
            for port in self.engine.outputs
            if self.engine.device == requested and all(isinstance(size, int) for size in port.shape)
        }

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        given = {f"input{position}": arguments[position] for position in self.fed}
        inputs = {name: given[name].detach().contiguous() for name in self.inputs}
        outputs = {
            name: torch.empty(shape, dtype=dtype, device=self.device)
            for name, (shape, dtype) in self.fixed.items()
        }
        stream = torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else None
        found = self.engine.run(inputs, outputs, stream)
        tensors = (_to_torch(found[name]) for name in self.outputs)
        slots = zip(self.places, self.constants, strict=True)
        return [constant if place is None else next(tensors).to(place) for place, constant in slots]


def _to_torch(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    if isinstance(array, kiln.DeviceArray) or array.dtype.name != "bfloat16":
        return torch.from_dlpack(array)
    return torch.from_dlpack(array.view("int16")).view(torch.bfloat16)  # NumPy does not export this type


def _is_input(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)


def _signature(value: Any) -> object:
    if isinstance(value, torch.nn.Parameter):
        return id(value), value.data_ptr(), value._version
    return (value.shape, value.dtype, value.device) if isinstance(value, torch.Tensor) else value


def compile_graph(
    graph: torch.nn.Module, _examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., list[Any]]:
    most_engines = 16  # each holds a copy of the weights
    engines: dict[object, _Compiled] = {}

    def run(*arguments: Any) -> list[Any]:
        if torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in arguments):
            raise kiln.Error("kiln computes no gradients\n  fix: call the model under torch.no_grad()")
        key = tuple(map(_signature, arguments))
        engines[key] = engines.pop(key) if key in engines else _Compiled(graph, arguments, options or {})
        if len(engines) > most_engines:
            del engines[next(iter(engines))]
        return engines[key](arguments)

    return run


torch._dynamo.register_backend(compile_graph, name="kiln")
