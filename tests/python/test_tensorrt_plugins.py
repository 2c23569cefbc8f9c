"""Plugins written in Python for TensorRT."""

import ctypes

import numpy as np
import pytest
from trt_programs import Program, run

import tensorrt as trt

ROWS = np.random.default_rng(1).standard_normal((7, 4), np.float32)


def copy(to, source, size, stream):
    if not stream:
        ctypes.memmove(to, source, size)
        return
    runtime = pytest.importorskip("cupy").cuda.runtime
    runtime.memcpyAsync(to, source, size, runtime.memcpyDeviceToDevice, stream)


class Head:
    """The first 1 / `parts` of the rows, but at least two, by way of its workspace."""

    def __init__(self, parts):
        self.parts = parts

    def shape(self, x, builder):
        operation, shape = trt.DimensionOperation, trt.DimsExprs(x)
        share = builder.operation(operation.CEIL_DIV, shape[0], builder.constant(self.parts))
        shape[0] = builder.operation(operation.MAX, share, builder.constant(2))
        return shape

    def supports_format_combination(self, pos, in_out, num_inputs):
        return True

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        size = 4 * trt.volume(output_desc[0].dims)
        copy(workspace, inputs[0], size, stream)
        copy(outputs[0], workspace, size, stream)


class HeadV3(Head, trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    plugin_name = "Head"

    def get_fields_to_serialize(self):
        return [trt.PluginField("parts", np.array([self.parts], np.int32))]

    def get_output_data_types(self, input_types):
        return input_types

    def get_output_shapes(self, inputs, shape_inputs, builder):
        return [self.shape(inputs[0], builder)]

    def get_workspace_size(self, inputs, outputs):
        return 4 * trt.volume(outputs[0].max)


class HeadV2(Head, trt.IPluginV2DynamicExt):
    plugin_type = "Head"

    def serialize(self):
        return bytes([self.parts])

    def get_output_datatype(self, index, input_types):
        return input_types[0]

    def get_output_dimensions(self, index, inputs, builder):
        return self.shape(inputs[0], builder)

    def get_workspace_size(self, inputs, outputs):
        return 4 * trt.volume(outputs[0].dims)


class CreatorV3(trt.IPluginCreatorV3One):
    name = "Head"
    field_names = (trt.PluginField("parts", None, trt.PluginFieldType.INT32),)

    def create_plugin(self, name, field_collection, phase):
        return HeadV3(int(field_collection[0].data[0]))


class CreatorV2(trt.IPluginCreator):
    name = "Head"
    field_names = CreatorV3.field_names

    def create_plugin(self, name, field_collection):
        return HeadV2(int(field_collection[0].data[0]))

    def deserialize_plugin(self, name, serialized_plugin):
        return HeadV2(serialized_plugin[0])


def test_a_plugin_overrides_an_operator_if_the_parser_is_told_to():
    registry, creator, program = trt.get_plugin_registry(), CreatorV3(), Program()
    creator.name = "Relu"
    assert registry.register_creator(creator, "")
    try:
        assert not program.parse("(float[8, 4] x) => (float[m, 4] y) { y = Relu<parts = 2>(x) }")
        program.parser.set_flag(trt.OnnxParserFlag.ENABLE_PLUGIN_OVERRIDE)
        assert program.parser.parse(program.model), program.log.take()
        assert program.network.get_output(0).shape == (4, 4)
    finally:
        assert registry.deregister_creator(creator)


@pytest.mark.parametrize(
    ("creator", "add"),
    [
        (CreatorV3(), lambda network, x: network.add_plugin_v3([x], [], HeadV3(4))),
        (CreatorV2(), lambda network, x: network.add_plugin_v2([x], HeadV2(4))),
    ],
    ids=["V3", "V2"],
)
def test_a_plugin_from_onnx_and_by_hand(creator, add):
    registry, program = trt.get_plugin_registry(), Program()
    assert trt.init_libnvinfer_plugins(program.log, "")
    assert registry.get_creator("EfficientNMS_TRT", "1") and not registry.get_creator("Head", "1")
    assert registry.register_creator(creator, "")
    try:
        assert program.parse("(float[n, 4] x) => (float[m, 4] y) { y = Head<parts = 2>(x) }"), (
            program.log.take()
        )
        program.network.mark_output(add(program.network, program.network.get_output(0)).get_output(0))
        program.profile("x", (2, 4), (9, 4), (9, 4))
        context = program.engine().create_execution_context()
        results = [run(context, x=ROWS[:rows]) for rows in (3, 7)]
    finally:
        assert registry.deregister_creator(creator)
    assert [[each.tolist() for each in pair] for pair in results] == [
        [ROWS[:half].tolist(), ROWS[:2].tolist()] for half in (2, 4)
    ]


class Leading(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    """As many rows as a scalar input says, up to the value of a shape input."""

    plugin_name, num_outputs = "Leading", 2

    def get_output_data_types(self, input_types):
        return input_types

    def get_output_shapes(self, inputs, shape_inputs, builder):
        most = shape_inputs[0][0]
        return [trt.DimsExprs([builder.declare_size_tensor(1, most, most), inputs[0][1]]), trt.DimsExprs(0)]

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        rows, count = inputs
        copy(outputs[0], rows, 4 * trt.volume(output_desc[0].dims), stream)
        copy(outputs[1], count, 4, stream)


def test_a_plugin_takes_a_shape_input_and_declares_a_size_tensor():
    registry, creator, program = trt.get_plugin_registry(), trt.IPluginCreatorV3One(), Program()
    creator.name, creator.create_plugin = "Leading", lambda *_: Leading()
    network = program.network
    x, count = network.add_input("x", trt.float32, (7, 4)), network.add_input("count", trt.int32, ())
    most = network.add_constant((1,), np.array([5], np.int64)).get_output(0)
    assert registry.register_creator(creator, "")
    try:
        y = network.add_plugin_v3([x, count], [most], Leading()).get_output(0)
        assert y.shape == (-1, 4)
        network.mark_output(y)
        context = program.engine().create_execution_context()
        for rows in (5, 0, 2):
            np.testing.assert_array_equal(
                run(context, x=ROWS, count=np.array(rows, np.int32))[0], ROWS[:rows]
            )
        with pytest.raises(AssertionError, match="counts 6 where it has room for 5"):
            run(context, x=ROWS, count=np.array(6, np.int32))
    finally:
        assert registry.deregister_creator(creator)
