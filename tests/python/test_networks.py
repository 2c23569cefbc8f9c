"""Networks by hand, the formats of their ports, and the settings of a build."""

import json

import numpy as np
import pytest

import kiln

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def dense(weight):
    network = kiln.Network()
    x = network.add_input("x", np.float32, ["batch", weight.shape[0]])
    product = network.add("MatMul", x, network.add_weight("w", weight), name="product")
    network.mark_output(network.add("Relu", network.add("Identity", product, name="same"), name="y"))
    return network


def test_shapes_are_known_at_once_and_a_mistake_changes_nothing(device):
    network = kiln.Network()
    x = network.add_input("x", np.float32, ["n", 3, 8, 8])
    features = network.add(
        "Conv", x, network.add_weight("w", np.ones((4, 3, 3, 3), np.float32)), strides=[2, 2]
    )
    assert (features.dtype, features.shape) == (np.float32, ("n", 4, 3, 3))
    with pytest.raises(kiln.Error, match="node 'bad'"):
        network.add("Add", x, features, name="bad")
    with pytest.raises(kiln.Error, match="already"):
        network.add("Relu", x, name="w")
    with pytest.raises(kiln.Error, match="not ndarray: use add_weight"):
        network.add("Add", x, np.ones(8, np.float32))
    assert [layer.op_type for layer in network.layers] == ["Conv"]
    network.mark_output(features)
    result = kiln.build(network, device=device).run({"x": np.ones((2, 3, 8, 8), np.float32)})
    np.testing.assert_array_equal(result[features.name], np.full((2, 4, 3, 3), 27))


def test_a_layer_is_inferred_once_however_many_follow():
    calls = []
    kiln.register_plugin("Same", lambda inputs, _: calls.append(1) or inputs, cpu=lambda *_: None)
    network = kiln.Network()
    value = network.add("Same", network.add_input("x", np.float32, ["n", 4]))
    for i in range(50):
        value = network.add("MatMul", value, network.add_weight(f"w{i}", np.ones((4, 4), np.float32)))
    kiln.unregister_plugin("Same")
    assert (len(calls), value.shape) == (1, ("n", 4))


def test_an_added_layer_has_the_shape_that_the_whole_network_gives_it():
    network = kiln.Network()
    x = network.add_input("x", np.float32, ["n", 3, "h", "w"])
    one, two = (network.add_weight(name, [size]) for name, size in (("one", 1), ("two", 2)))

    def add(*arguments, **attributes):
        value = network.add(*arguments, **attributes)
        assert value == network[value.name]
        return value

    pooled = add("MaxPool", x, kernel_shape=[1, 1])
    assert add("Slice", pooled, network.add_weight("zero", [0]), one, two).shape == ("n", 3, 1, "w")
    zeros = add("ConstantOfShape", add("Mul", add("Shape", x), two))
    with pytest.raises(kiln.Error, match="no input, weight or node gives the value 'nothing'"):
        network.add("Add", zeros, "nothing")
    assert add("Neg", zeros).shape == ("2*n", 6, "2*h", "2*w")
    network.set_weight("two", [3])
    assert add("Abs", zeros).shape == ("3*n", 9, "3*h", "3*w")
    assert add("SequenceLength", add("SequenceConstruct", x, x)).shape == ()


def test_a_parsed_network_can_be_walked_and_extended(device):
    from onnx.parser import parse_model

    text = '<opset_import: ["": 17]> g (float[n, 4] x) => (float[n, 4] y) { y = LeakyRelu<alpha = 0.5>(x) }'
    network = kiln.Network(parse_model(text))
    assert [(layer.op_type, layer.attributes) for layer in network.layers] == [("LeakyRelu", {"alpha": 0.5})]
    network.unmark_output("y")
    network.mark_output(network.add("ArgMin", "y", name="least", axis=1, keepdims=False))
    assert network.outputs == [kiln.Value("least", np.int64, ("n",))]
    assert kiln.build(network, device=device).run({"x": [[1.0, -2, -3, 0]]})["least"].tolist() == [2]


def test_a_parsed_layer_and_a_weight_can_be_edited():
    network = dense(np.eye(2, dtype=np.float32))
    network.set_weight("w", np.float32([[1, 0], [0, -1]]))
    network.edit_layer(1, [network.add("Softmax", "product", name="soft")])
    network.edit_layer(3, axis=0)
    with pytest.raises(kiln.Error, match="axis"):
        network.edit_layer(3, axis=2)
    assert network.layers[3].attributes == {"axis": 0}
    y = kiln.build(network, device="cpu").run({"x": [[0.0, 0], [0, np.log(3)]]})["y"]
    np.testing.assert_allclose(y, [[0.5, 0.75], [0.5, 0.25]], rtol=1e-6)


def test_a_contexts_arena_comes_as_asked(device):
    network = dense(normal(64, 64))
    network.mark_output(
        network.add("MatMul", network.add("MatMul", network.add("Softmax", "product"), "w"), "w")
    )
    engine = kiln.build(network, device=device, shapes=[{"x": [(1, 64), (8, 64)]}, {"x": (512, 64)}], level=0)
    small, large = (engine.arena_bytes(profile) for profile in (0, 1))
    assert 0 < small < large
    assert [engine.context(memory).allocated_bytes for memory in ("on_demand", "static", "callers")] == [
        0,
        large,
        0,
    ]
    context = engine.context("per_profile")
    for profile, size in enumerate([small, large, small]):
        context.select_profile(profile % 2)
        assert context.allocated_bytes == size
    with pytest.raises(kiln.Error, match="the context was given 0"):
        engine.context("callers").run({"x": normal(8, 64)})


def test_contexts_share_the_callers_arena():
    network = dense(normal(64, 64))
    network.mark_output(network.add("MatMul", network.add("Softmax", "product"), "w", name="z"))
    engine, x = kiln.build(network, device="cpu", shapes={"x": (8, 64)}), {"x": normal(8, 64)}
    memory = np.zeros(engine.arena_bytes() + 256, np.uint8)
    for context in (engine.context("callers"), engine.context("static")):
        context.set_arena(memory[-memory.ctypes.data % 256 :])
        np.testing.assert_array_equal(context.run(x)["z"], engine.run(x)["z"])
        assert (context.allocated_bytes, memory.any()) == (0, True)


def test_a_kernel_cache_spares_a_build_its_compiling(compiled):
    def compiles(cache):
        kiln.build(
            dense(normal(4, 4)), device="cpu", architectures=["sm_75"], cache=False, kernel_cache=cache
        )
        return compiled()

    first, second = kiln.KernelCache(), kiln.KernelCache()
    assert compiles(first)
    second.merge(first.serialize())
    assert (len(second) > 0, compiles(second)) == (True, False)
    with pytest.raises(kiln.Error, match="damaged"):
        second.merge(first.serialize()[:-1])


def stored(x, name):
    """An array of the model's shape as a format lays it out."""
    multiple = int(name.lstrip("cdhw") or 1)
    padded = np.zeros((x.shape[0], -(-x.shape[1] // multiple) * multiple, *x.shape[2:]), x.dtype)
    padded[:, : x.shape[1]] = x
    if name.startswith("c"):
        return np.moveaxis(padded.reshape(x.shape[0], -1, multiple, *x.shape[2:]), 2, -1)
    return np.moveaxis(padded, 1, -1)


@pytest.mark.parametrize(
    "name", ["chw2", "chw4", "chw16", "chw32", "cdhw32", "hwc", "hwc8", "hwc16", "dhwc", "dhwc8"]
)
def test_formats(device, name):
    space = (2, 3, 4) if "d" in name else (3, 4)
    x, bias = normal(2, 5, *space), normal(5, *space[:-1], 1)
    network = kiln.Network()
    network.add_input("x", np.float32, ["n", 5, *space[:-1], "w"])
    network.mark_output(network.add("Add", "x", network.add_weight("bias", bias), name="y"))
    shapes = {"x": [(1, 5, *space[:-1], 1), x.shape]}
    built = kiln.build(network, device=device, shapes=shapes, io_formats={"x": name, "y": name}, level=0)
    engine = kiln.load(built.serialize(), device=device)
    assert [port.format for port in engine.inputs + engine.outputs] == [name, name]
    assert engine.profiles[0]["x"][2] == stored(x, name).shape
    given = np.where(stored(np.ones_like(x), name), stored(x, name), np.nan)
    np.testing.assert_array_equal(engine.run({"x": given})["y"], stored(x + bias, name))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"io_formats": {"x": "chw4"}}, "needs a fixed number of channels"),
        ({"io_formats": {"z": "hwc"}}, "no input or output"),
        ({"io_formats": {"x": "chw3"}}, "not a format"),
        ({"layer_precisions": {"nothing*": "fp16"}}, "nothing"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(kiln.Error, match=message):
        kiln.build(dense(normal(4, 4)), device="cpu", **options)


def test_a_layers_precision_wins_and_one_that_vanishes_is_no_error(device):
    weight, x = normal(64, 8), normal(2, 64)

    def error(**options):
        engine = kiln.build(dense(weight), device=device, level=0, **options)
        return kiln.loss(engine.run({"x": x})["y"], np.maximum(x @ weight, 0))

    assert error(layer_precisions={"same": "fp32", "prod*": "bf16"}) > 1e-4
    assert error(precision="bf16", layer_precisions={"*": "fp32"}) < 1e-6


def test_profiles_metadata_and_the_inspector():
    profiles = [{"x": [(1, 4), (2, 4)]}, {"x": (8, 4)}]
    built = kiln.build(dense(normal(4, 4)), device="cpu", shapes=profiles, metadata={"labels": "cat\ndog"})
    engine = kiln.load(built.serialize(), device="cpu")
    assert engine.metadata == {"labels": "cat\ndog"}
    assert engine.run({"x": normal(8, 4)})["y"].shape == (8, 4)
    with pytest.raises(kiln.Error):
        engine.run({"x": normal(5, 4)})
    assert len(engine.inspect().splitlines()) == len(engine.layers)
    described = json.loads(engine.inspect("json"))
    assert "[ONNX Layer: product]" in described["Layers"][0]["Metadata"]
    assert [each["MaxShape"] for each in described["I/O Tensors"][0]["ProfileInfo"]] == [[2, 4], [8, 4]]


def test_only_inputs_that_decide_sizes_have_that_role():
    network = kiln.Network()
    network.add_input("x", np.float32, [6])
    network.add_input("size", np.int64, [2])
    network.add_input("picks", np.int64, [2])
    network.mark_output(network.add("Gather", network.add("Reshape", "x", "size"), "picks"))
    network.mark_output(network.add("NonZero", "x"))
    assert [port.gives_sizes for port in kiln.build(network, device="cpu").inputs] == [False, True, False]


def test_pruning_keeps_two_of_four_along_the_summed_axis():
    weight = normal(6, 3)
    network = dense(weight)
    assert network.prune_2_of_4() == 1
    np.testing.assert_array_equal(network.weights["w"], weight * np.array([[1, 1, 0, 0, 1, 1]]).T)
