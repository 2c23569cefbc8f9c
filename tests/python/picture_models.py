"""Small networks with seeded weights, shaped like the families that video users run."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Net:
    def __init__(self, channels, size=("h", "w")):
        self.input = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, channels, *size])
        self.nodes, self.weights = [], []
        self.random = np.random.default_rng(0)

    def constant(self, values, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind, *inputs, **attributes):
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name=name, **attributes))
        return name

    def filters(self, *shape):
        return self.constant(self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:])))

    def conv(self, x, before, after, kernel=3, stride=1):
        pads = [(kernel - 1) // 2] * 4
        return self.op(
            "Conv", x, self.filters(after, before, kernel, kernel), pads=pads, strides=[stride] * 2
        )

    def deconv(self, x, before, after):
        return self.op("ConvTranspose", x, self.filters(before, after, 2, 2), strides=[2, 2])

    def channels(self, x, begin, end):
        return self.op("Slice", x, *(self.constant([value], np.int64) for value in (begin, end, 1)))

    def resize(self, x, factor, mode="nearest"):
        return self.op("Resize", x, "", self.constant([1, 1, factor, factor]), mode=mode)

    def save(self, result, path, opset=17):
        self.nodes.append(helper.make_node("Identity", [result], ["output"]))
        output = helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, "c", "height", "width"])
        graph = helper.make_graph(self.nodes, "net", [self.input], [output], self.weights)
        onnx.save(
            helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), path
        )
        return path


def selection(path, channels=3, begin=0, end=3, scale=1):
    """Returns some of its channels, enlarged by repeating pixels."""
    net = Net(channels)
    return net.save(net.resize(net.channels("input", begin, end), scale), path)


def identity_filter(path):
    """Returns its input through two convolutions, so that fp16 rounds it."""
    net = Net(3)
    x = "input"
    for before, after in [(3, 8), (8, 3)]:
        filters = np.pad(np.eye(after, before)[:, :, None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
        x = net.op("Conv", x, net.constant(filters), pads=[1] * 4)
    return net.save(x, path)


def compact(path, size=("h", "w")):
    """2x, with a receptive radius of 3."""
    net = Net(3, size)
    x = net.op("PRelu", net.conv("input", 3, 8), net.constant(np.full((8, 1, 1), 0.2)))
    x = net.conv(net.op("Relu", net.conv(x, 8, 8)), 8, 12)
    detail = net.op("Mul", net.op("DepthToSpace", x, blocksize=2, mode="CRD"), net.constant(0.2))
    return net.save(net.op("Add", detail, net.resize("input", 2)), path)


def dpir(path, channels=4):
    """A residual U-Net of three halvings, without biases. A fourth plane holds the strength."""
    net = Net(channels)

    def block(x):
        return net.op("Add", x, net.conv(net.op("Relu", net.conv(x, 8, 8)), 8, 8))

    skips = [net.conv("input", channels, 8)]
    for _ in range(3):
        skips.append(net.conv(block(skips[-1]), 8, 8, kernel=2, stride=2))
    x = block(skips[-1])
    for skip in skips[:0:-1]:
        x = block(net.deconv(net.op("Add", x, skip), 8, 8))
    return net.save(net.conv(net.op("Add", x, skips[0]), 8, 3), path)


def random_local(path, seed):
    """A few windows, halvings and doublings. All weights are positive, so the furthest pixel counts too."""
    net, random = Net(3), np.random.default_rng(seed)

    def window(x, kind, before, after, kernel, **attributes):
        filters = random.random((after, before, kernel, kernel)) + 0.5
        filters /= filters.sum((1, 2, 3), keepdims=True)
        if kind == "ConvTranspose":
            filters = 4 * filters.swapaxes(0, 1)
        return net.op(kind, x, net.constant(filters), **attributes)

    def reflected(x):
        padded = net.op("Pad", x, net.constant([0, 0, 1, 1] * 2, np.int64), mode="reflect")
        return window(padded, "Conv", 3, 3, 3)

    same = [
        reflected,
        lambda x: window(x, "Conv", 3, 3, 3, dilations=[2, 2], pads=[2] * 4),
        lambda x: window(x, "Conv", 3, 3, 3, pads=[2, 0, 0, 2]),
        lambda x: window(x, "Conv", 3, 3, 4, auto_pad="SAME_UPPER"),
        lambda x: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    ]
    halvings = [
        lambda x: window(x, "Conv", 3, 3, 3, strides=[2, 2], pads=[1] * 4),
        lambda x: window(x, "Conv", 3, 3, 3, strides=[2, 2], auto_pad="SAME_UPPER"),
        lambda x: window(x, "Conv", 3, 3, 5, strides=[2, 2], pads=[2] * 4),
        lambda x: window(net.op("SpaceToDepth", x, blocksize=2), "Conv", 12, 3, 1),
        lambda x: net.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
        lambda x: net.resize(x, 0.5, "cubic"),
    ]
    doublings = [
        lambda x: window(x, "ConvTranspose", 3, 3, 4, strides=[2, 2], pads=[1] * 4),
        lambda x: window(x, "ConvTranspose", 3, 3, 3, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
        lambda x: net.op("DepthToSpace", window(x, "Conv", 3, 12, 3, pads=[1] * 4), blocksize=2),
        lambda x: net.resize(x, 2, "linear"),
        lambda x: net.resize(x, 2, "cubic"),
    ]
    down = random.integers(3)
    steps = [same] * random.integers(1, 3) + [halvings] * down + [doublings] * (down + random.integers(2))
    x = "input"
    for index in random.permutation(len(steps)):
        x = random.choice(steps[index])(x)
    return net.save(x, path)


def cugan(path):
    """2x, with reflected borders, a crop, and channel gates from a global mean."""
    net = Net(3)

    def pad(x, amount, **attributes):
        return net.op("Pad", x, net.constant([0, 0, amount, amount] * 2, np.int64), **attributes)

    skip = net.op("LeakyRelu", net.conv(pad("input", 4, mode="reflect"), 3, 8), alpha=0.1)
    x = net.conv(skip, 8, 8, kernel=2, stride=2)
    gate = net.op("Relu", net.conv(net.op("GlobalAveragePool", x), 8, 4, kernel=1))
    x = net.op("Mul", x, net.op("Sigmoid", net.conv(gate, 4, 8, kernel=1)))
    return net.save(net.deconv(pad(net.op("Add", net.deconv(x, 8, 8), skip), -4), 8, 3), path)


def grid_of_input(net):
    """Sampling positions from -1 to 1 and the step between them, from the input's size."""
    positions, steps = [], []
    zero, one = net.constant(0, np.int64), net.constant(1, np.int64)
    for axis, along in [(3, [1, 1, 1, -1]), (2, [1, 1, -1, 1])]:
        length = net.op("Gather", net.op("Shape", "input"), net.constant(axis, np.int64))
        last = net.op("Cast", net.op("Sub", length, one), to=TensorProto.FLOAT)
        step = net.op("Mul", net.op("Reciprocal", last), net.constant(np.full((1, 1, 1, 1), 2)))
        count = net.op("Cast", net.op("Range", zero, length, one), to=TensorProto.FLOAT)
        count = net.op("Reshape", count, net.constant(along, np.int64))
        position = net.op("Sub", net.op("Mul", count, step), net.constant(1))
        positions.append(net.op("Expand", position, net.op("Shape", net.channels("input", 0, 1))))
        steps.append(step)
    return net.op("Concat", *positions, axis=1), net.op("Concat", *steps, axis=1)


def rife(path, channels=11, levels=((4, 8),), depth=0):
    """Takes two frames and the time; with 11 channels also two grids and two step sizes. Refines a flow
    at each level's scale and width, warps both frames and blends them."""
    net = Net(channels)
    first, second, time = (net.channels("input", *bounds) for bounds in [(0, 3), (3, 6), (6, 7)])
    grid, steps = (
        (net.channels("input", 7, 9), net.channels("input", 9, 11)) if channels == 11 else grid_of_input(net)
    )

    def warped(frame, flow, begin):
        where = net.op("Add", grid, net.op("Mul", net.channels(flow, begin, begin + 2), steps))
        where = net.op("Transpose", where, perm=[0, 2, 3, 1])
        return net.op("GridSample", frame, where, padding_mode="border", align_corners=1)

    before, after, flow = first, second, None
    for scale, width in levels:
        x = net.resize(net.op("Concat", before, after, time, axis=1), 1 / scale, "linear")
        x = net.op("LeakyRelu", net.conv(x, 7, width, stride=2), alpha=0.2)
        for _ in range(depth):
            x = net.op("LeakyRelu", net.op("Add", x, net.conv(x, width, width)), alpha=0.2)
        change = net.resize(net.deconv(x, width, 5), scale, "linear")
        flow = net.op("Add", flow, change) if flow else change
        before, after = warped(first, flow, 0), warped(second, flow, 2)
    share = net.op("Sigmoid", net.channels(flow, 4, 5))
    return net.save(net.op("Add", before, net.op("Mul", net.op("Sub", after, before), share)), path)


def overflowing(path):
    """Exceeds fp16 in its first layer, wherever the picture is not dark."""
    net = Net(3)
    x = net.op("Relu", net.op("Conv", "input", net.constant(np.full((8, 3, 3, 3), 1e4)), pads=[1] * 4))
    return net.save(net.conv(x, 8, 3), path)


def branching(path):
    """Filters bright pictures through 16 channels, and returns dark ones as they are."""
    net = Net(3)

    def branch(make):
        outer, net.nodes = net.nodes, []
        result = helper.make_tensor_value_info(make(), TensorProto.FLOAT, None)
        inner, net.nodes = net.nodes, outer
        return helper.make_graph(inner, "branch", [], [result])

    filtered = branch(lambda: net.conv(net.op("Relu", net.conv("input", 3, 16)), 16, 3))
    unchanged = branch(lambda: net.op("Abs", "input"))
    bright = net.op("Greater", net.op("ReduceMean", "input", keepdims=0), net.constant(0.3))
    return net.save(net.op("If", bright, then_branch=filtered, else_branch=unchanged), path)


def batched(path, model, frames, planes):
    """As vsmlrt.py's batch_size edits a model: frames lie along the channels, and the nodes out of order."""
    edited = onnx.load(model)
    graph = edited.graph
    graph.node[-1].output[0] = "frames out"
    for node in graph.node:
        node.input[:] = ["frames in" if name == "input" else name for name in node.input]
    for source, result, shape in [
        ("frames out", "output", [1, -1, 0, 0]),
        ("input", "frames in", [-1, planes, 0, 0]),
    ]:
        graph.initializer.append(numpy_helper.from_array(np.int64(shape), f"shape of {result}"))
        graph.node.append(helper.make_node("Reshape", [source, f"shape of {result}"], [result]))
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = frames * planes
    onnx.save(edited, path)
    return path


def cross_fade(path):
    """Takes two frames and the time, as RIFE's second form does."""
    net = Net(7)
    first, second, time = (net.channels("input", *bounds) for bounds in [(0, 3), (3, 6), (6, 7)])
    return net.save(net.op("Add", first, net.op("Mul", net.op("Sub", second, first), time)), path)
