"""Writing small ONNX models, and judging kiln's answers."""

import re
from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import kiln

FP16_TOLERANCE = {"rtol": 0, "atol": 1e-4, "of_largest": 0.02}


def parse(inputs, body, opset=21, functions="", **weights):
    """A model from ONNX's text form. Its outputs are y, y0, y1 and so on. Lists are int64 weights."""
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d*\b", body)))
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} model ({inputs}) => ({outputs}) {{ {body} }} {functions}")
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def floats(*values):
    return np.array(values, np.float32)


def noise(*shape):
    """Seeded weights."""
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32) * np.float32(0.5)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def feeds_for(model, given):
    """Seeded inputs. `given` holds the named sizes, and the values of any inputs that must not be random."""
    rng = np.random.default_rng(0)
    feeds = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if port.name in given:
            feeds[port.name] = np.asarray(given[port.name], dtype)
            continue
        shape = [given[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        values = (
            rng.standard_normal(shape)
            if dtype.kind == "f"
            else rng.integers(0, 2 if dtype.kind == "b" else 4, shape)
        )
        feeds[port.name] = np.asarray(values, dtype)
    return feeds


def peer_of(model):
    """ONNX Runtime, without the optimisations that change some of its answers."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def build(model, device="cpu", **options):
    return kiln.build(model, device=device, **{"tf32": False, "level": 0, **options})


@dataclass
class Form:
    """A small model, and the runs in which one engine must agree with ONNX Runtime, or else with `wanted`."""

    inputs: str
    body: str
    runs: list = field(default_factory=lambda: [{}])
    weights: dict = field(default_factory=dict)
    opset: int = 21
    functions: str = ""
    wanted: object = None

    def check(self, device, precision="fp32"):
        model = parse(self.inputs, self.body, self.opset, self.functions, **self.weights)
        judge = (lambda feeds: self.wanted(**feeds)) if self.wanted else peer_of(model)
        engine = build(model, device, precision=precision)
        for given in self.runs:
            feeds = feeds_for(model, given)
            got = list(engine.run(feeds).values())
            assert_same(got, judge(feeds), **({} if precision == "fp32" else FP16_TOLERANCE))


def forms(table):
    """Runs a test on each form of a dict, under its name."""
    return pytest.mark.parametrize("form", table.values(), ids=table)


def both_precisions(test):
    return pytest.mark.parametrize("precision", ["fp32", "fp16"])(test)


def read_value(path, declared):
    if declared.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if declared.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


def data_sets(folder, model):
    """The stored inputs and outputs of a model in the layout of ONNX's tests, as lists."""
    weights = {weight.name for weight in model.graph.initializer}
    ports = {"input": [x for x in model.graph.input if x.name not in weights], "output": model.graph.output}
    sets = sorted(folder.glob("test_data_set_*"))
    assert sets
    for data in sets:
        yield tuple(
            [read_value(data / f"{kind}_{i}.pb", port.type) for i, port in enumerate(ports[kind])]
            for kind in ports
        )


def assert_same(got, wanted, rtol=1e-3, atol=1e-4, of_largest=0.0):
    """Types, shapes and integers must be equal. Floats may also differ by a share of the largest wanted."""
    if wanted is None:
        assert got is None
    elif isinstance(wanted, list):
        assert len(got) == len(wanted)
        for one, other in zip(got, wanted, strict=True):
            assert_same(one, other, rtol, atol, of_largest)
    else:
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if "float" not in wanted.dtype.name:
            np.testing.assert_array_equal(got, wanted)
            return
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol + of_largest * largest)
