import numpy as np
import pytest

import kiln


@pytest.fixture
def repeat():
    """Repeats each element along the last axis, `times` times."""

    def infer(inputs, fields):
        dtype, (*outer, last) = inputs[0]
        return [(dtype, [*outer, last * int(fields["times"])])]

    def cpu(inputs, outputs, fields):
        if fields.get("mood") == "sulky":
            raise ValueError("not today")
        outputs[0][...] = np.repeat(inputs[0], fields["times"], -1)

    kiln.register_plugin("Repeat", infer, cpu=cpu, fields=["times", "mood"])
    yield
    kiln.unregister_plugin("Repeat")


def repeating(**fields):
    network = kiln.Network()
    x = network.add("Neg", network.add_input("x", np.float32, [2, "n"]))
    [repeated] = network.add_layer("Repeat", [x], ["repeated"], fields, domain="example")
    network.mark_output(network.add("Transpose", repeated, name="y"))
    return network


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_python_plugin_runs_between_kernels_with_stored_fields(device, repeat, precision):
    network = repeating(times=3, mood='a "quoted"\nline')
    assert network["repeated"].shape == (2, "3*n")
    engine = kiln.load(kiln.build(network, device=device, precision=precision).serialize(), device=device)
    for length in (1, 5, 0):
        x = np.arange(2 * length, dtype=np.float32).reshape(2, length)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], np.repeat(-x, 3, -1).T)


@pytest.fixture
def positive():
    """The columns whose first element is positive, and their number plus the field `excess`."""

    def infer(inputs, fields):
        dtype, (rows, columns) = inputs[0]
        return [(dtype, [rows, kiln.Counted(by=int(fields["by"]), most=columns)]), (np.int32, [])]

    def cpu(inputs, outputs, fields):
        kept = inputs[0][:, inputs[0][0] > 0]
        outputs[0].reshape(-1)[: kept.size] = kept.reshape(-1)
        outputs[1][...] = kept.shape[1] + fields["excess"]

    def network(**fields):
        network = kiln.Network()
        kept, _ = network.add_layer(
            "Positive", [network.add_input("x", np.float32, [2, "n"])], ["kept", "count"], fields
        )
        network.mark_output(network.add("Neg", kept, name="y"))
        return network

    kiln.register_plugin("Positive", infer, cpu=cpu, fields=["by", "excess"])
    yield network
    kiln.unregister_plugin("Positive")


def test_a_plugin_counts_a_size_that_depends_on_data(device, positive):
    engine = kiln.load(kiln.build(positive(by=1, excess=0), device=device).serialize(), device=device)
    for first in ([1, -2, 3, 4, -5], [-1, -2], [7]):
        x = np.array([first, np.arange(len(first))], np.float32)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], -x[:, x[0] > 0], strict=True)


def test_a_wrong_count_is_an_error(positive):
    with pytest.raises(kiln.Error, match="output 0 is to give a size"):
        positive(by=0, excess=0)
    x = np.ones((2, 3), np.float32)
    with pytest.raises(kiln.Error, match="counts 4 where it has room for 3"):
        kiln.build(positive(by=1, excess=1), device="cpu").run({"x": x})
    with pytest.raises(kiln.Error, match="-1"):
        kiln.build(positive(by=1, excess=-4), device="cpu").run({"x": x})


def test_misuse_of_plugins(repeat):
    assert {"Repeat", "EfficientNMS_TRT", "BatchedNMSDynamic_TRT"} <= {each.name for each in kiln.plugins()}
    with pytest.raises(kiln.Error, match="registered already"):
        kiln.register_plugin("Repeat", print, cpu=print)
    with pytest.raises(kiln.Error, match="no field 'time'"):
        repeating(time=3)
    with pytest.raises(kiln.Error, match="version 2 of plugin 'Repeat'"):
        repeating(times=3, plugin_version="2")
    with pytest.raises(kiln.Error, match="size of -1|negative"):
        kiln.build(repeating(times=-1), device="cpu").run({"x": np.ones((2, 1), np.float32)})
    engine = kiln.build(repeating(times=2, mood="sulky"), device="cpu")
    with pytest.raises(kiln.Error, match="(?s)plugin 'Repeat'.*not today"):
        engine.run({"x": np.ones((2, 1), np.float32)})
    kiln.unregister_plugin("Repeat")
    with pytest.raises(kiln.Error, match="not registered"):
        kiln.load(engine.serialize(), device="cpu")
    with pytest.raises(kiln.Error, match="cannot load the plugin library"):
        kiln.load_plugin_library("absent.so")


def overlap(a, b, edge):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + edge, 0))
    return shared / (np.prod(a[2:] - a[:2] + edge) + np.prod(b[2:] - b[:2] + edge) - shared)


def detect(boxes, scores, most, *, background=-1, agnostic=False, per_class=None, edge=0):
    """Greedy suppression of one picture's boxes [n, c, 4], as rows of box, score and class."""
    ranks = np.argsort(np.argsort(-scores, 0), 0)
    kept = []
    for box, label in zip(*np.unravel_index(np.argsort(-scores, None), scores.shape), strict=True):
        if scores[box, label] < 0.6 or label == background or ranks[box, label] >= (per_class or len(scores)):
            continue
        if all(
            overlap(boxes[box, label], row[:4], edge) <= 0.3 for row in kept if agnostic or row[5] == label
        ):
            kept.append(np.array([*boxes[box, label], scores[box, label], label]))
    return np.array(kept[:most])


EFFICIENT = {"score_threshold": 0.6, "iou_threshold": 0.3}
BATCHED = {"scoreThreshold": 0.6, "iouThreshold": 0.3, "numClasses": 3, "topK": 6, "clipBoxes": 0}


@pytest.mark.parametrize(
    ("op_type", "fields", "boxes_per_place", "expected"),
    [
        ("EfficientNMS_TRT", EFFICIENT | {"max_output_boxes": 5}, 1, {"most": 5}),
        (
            "EfficientNMS_TRT",
            EFFICIENT | {"max_output_boxes": 100, "background_class": 1},
            3,
            {"most": 100, "background": 1},
        ),
        (
            "EfficientNMS_TRT",
            EFFICIENT | {"max_output_boxes": 40, "class_agnostic": 1},
            1,
            {"most": 40, "agnostic": True},
        ),
        (
            "EfficientNMS_TRT",
            EFFICIENT | {"max_output_boxes": 40, "box_coding": 1, "score_activation": 1},
            1,
            {"most": 40},
        ),
        (
            "BatchedNMSDynamic_TRT",
            BATCHED | {"keepTopK": 30, "backgroundLabelId": 0},
            1,
            {"most": 30, "per_class": 6, "background": 0},
        ),
        (
            "BatchedNMSDynamic_TRT",
            BATCHED | {"keepTopK": 9, "isNormalized": 0},
            3,
            {"most": 9, "per_class": 6, "edge": 1},
        ),
    ],
)
def test_detection(device, op_type, fields, boxes_per_place, expected):
    random = np.random.default_rng(1)
    centers, sizes = random.uniform(2, 5, (2, 2, 30, boxes_per_place, 2)).astype(np.float32)
    corners = np.concatenate([centers - sizes / 2, centers + sizes / 2], -1)
    scores = random.uniform(0.01, 0.99, (2, 30, 3)).astype(np.float32)
    inputs = {
        "boxes": np.concatenate([centers, sizes], -1) if fields.get("box_coding") else corners,
        "scores": np.log(scores / (1 - scores)) if fields.get("score_activation") else scores,
    }
    network = kiln.Network()
    for name, value in inputs.items():
        network.add_input(name, np.float32, ["batch", *value.shape[1:]])
    names = ["count", "kept", "kept_scores", "classes"]
    for output in network.add_layer(
        op_type, list(inputs), names, fields | {"plugin_version": "1"}, domain="TRT"
    ):
        network.mark_output(output)
    count, boxes, best, classes = kiln.build(network, device=device, level=0).run(inputs).values()

    assert boxes.shape == (2, expected["most"], 4)
    for picture in range(2):
        want = detect(np.broadcast_to(corners[picture], (30, 3, 4)), scores[picture], **expected)
        rows = np.column_stack([boxes[picture], best[picture], classes[picture]])
        assert count[picture].tolist() == [len(want)]
        np.testing.assert_allclose(rows[: len(want)], want, atol=1e-5)
        assert (rows[len(want) :] == [0] * 5 + [0 if "Efficient" in op_type else -1]).all()


@pytest.mark.parametrize(
    ("op_type", "fields", "box", "anchor", "expected"),
    [
        (
            "EfficientNMS_TRT",
            EFFICIENT | {"max_output_boxes": 1},
            [0, 1, 2, 3],
            [10, 10, 20, 20],
            [10, 11, 22, 23],
        ),
        (
            "EfficientNMS_TRT",
            EFFICIENT | {"max_output_boxes": 1, "box_coding": 1},
            [1, 0, 0, np.log(2)],
            [10, 10, 4, 6],
            [12, 4, 16, 16],
        ),
        (
            "BatchedNMS_TRT",
            BATCHED | {"keepTopK": 1, "clipBoxes": 1},
            [-1, 0.25, 0.5, 2],
            None,
            [0, 0.25, 0.5, 1],
        ),
    ],
)
def test_anchors_and_clipping(device, op_type, fields, box, anchor, expected):
    inputs = {"boxes": [[box]], "scores": [[[0.1, 0.9, 0.1]]]} | ({"anchors": [[anchor]]} if anchor else {})
    network = kiln.Network()
    for name, value in inputs.items():
        network.add_input(name, np.float32, np.shape(value))
    network.mark_output(network.add_layer(op_type, list(inputs), ["", "kept"], fields)[0])
    result = kiln.build(network, device=device, level=0).run(
        {name: np.float32(value) for name, value in inputs.items()}
    )
    np.testing.assert_allclose(result["kept"], [[expected]], atol=1e-5)
