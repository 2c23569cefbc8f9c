"""Builds and runs altered copies of the operator tests' models: mutations.py FIRST_SEED COUNT

Each must work or raise kiln.Error. The seed is printed first, so that a crash shows which one it was.
"""

import importlib
import random
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper
from onnx_models import Form, build, feeds_for, parse

import kiln

EXTREMES = [
    0,
    1,
    -1,
    2,
    -2,
    3,
    7,
    65,
    -65,
    10**9,
    2**31,
    -(2**31),
    2**32 + 1,
    2**40,
    2**62,
    2**63 - 1,
    -(2**63),
]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e30, np.inf, -np.inf, np.nan]


def all_forms():
    for path in sorted(Path(__file__).parent.glob("test_*_operators.py")):
        for table in vars(importlib.import_module(path.stem)).values():
            if isinstance(table, dict):
                yield from (form for form in table.values() if isinstance(form, Form))


def model_of(form):
    return parse(form.inputs, form.body, form.opset, form.functions, **form.weights)


def altered(values, draw, choices):
    values = list(values)
    how = draw.randrange(6)
    if how == 0 or not values:
        return [*values, draw.choice(choices)]
    if how == 1:
        return values[: draw.randrange(len(values))]
    values[draw.randrange(len(values))] = draw.choice(choices)
    return values


def alter_attribute(attribute, draw):
    if attribute.type == AttributeProto.INT:
        attribute.i = draw.choice(EXTREMES)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = draw.choice(REALS)
    elif attribute.type == AttributeProto.INTS:
        attribute.ints[:] = altered(attribute.ints, draw, EXTREMES)
    elif attribute.type == AttributeProto.FLOATS:
        attribute.floats[:] = altered(attribute.floats, draw, REALS)
    elif attribute.type == AttributeProto.STRING:
        attribute.s = bytes(altered(attribute.s, draw, b",.->aZ"))
    elif attribute.type == AttributeProto.TENSOR:
        alter_tensor(attribute.t, draw)
    elif attribute.type == AttributeProto.GRAPH:
        alter_graph(attribute.g, draw)


def alter_tensor(tensor, draw):
    array = numpy_helper.to_array(tensor)
    if array.dtype in (np.int64, np.float32) and array.size <= 16:
        values = np.array(
            altered(array.flat, draw, EXTREMES if array.dtype == np.int64 else REALS), array.dtype
        )
        array = values.reshape(array.shape) if values.size == array.size else values
    else:
        array = draw.choice([array.reshape(-1), array[None], array.reshape(-1)[:0], array.T])
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def alter_port(port, draw):
    tensor = port.type.tensor_type
    if draw.randrange(4) == 0:
        tensor.elem_type = draw.choice([1, 2, 6, 7, 9, 10, 11])
    elif draw.randrange(3) == 0 or not tensor.shape.dim:
        tensor.shape.dim.pop() if tensor.shape.dim and draw.randrange(2) else tensor.shape.dim.add(
            dim_value=2
        )
    else:
        draw.choice(tensor.shape.dim).dim_value = draw.choice([0, 1, 2, 5])


def alter_wiring(node, names, draw):
    wires = draw.choice([node.input, node.input, node.output])
    wires[:] = altered(wires, draw, ["", *names])


def alter_graph(graph, draw):
    names = [value.name for value in [*graph.input, *graph.initializer]]
    changes = [(alter_port, port) for port in graph.input]
    changes += [(alter_tensor, tensor) for tensor in graph.initializer] * 2
    changes += [(alter_attribute, attribute) for node in graph.node for attribute in node.attribute] * 2
    changes += [(lambda node, draw: alter_wiring(node, names, draw), node) for node in graph.node]
    if changes:
        change, part = draw.choice(changes)
        change(part, draw)


def mutant(forms, seed):
    draw = random.Random(seed)
    form = draw.choice(forms)
    model = model_of(form)
    for _ in range(draw.choice([1, 1, 2])):
        alter_graph(model.graph, draw)
    return model, form.runs[0]


def try_out(model, given):
    try:
        engine = build(model)
        if {node.op_type for node in model.graph.node} & {"Loop", "RoiAlign"}:
            return  # they may now ask for billions of trips or samples
        try:
            feeds = feeds_for(model, given)
        except (KeyError, TypeError, ValueError, OverflowError):  # the form's values no longer fit
            return
        engine.run(feeds)
    except kiln.Error as error:
        assert "internal error" not in str(error), f"{error}\n{onnx.printer.to_text(model)}"


if __name__ == "__main__":
    forms = list(all_forms())
    for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        print(seed, flush=True)
        try_out(*mutant(forms, seed))
