"""The ways in which ONNX files store models, and files that are not models."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import assert_same, build, floats, parse

import kiln
import kiln.backend

WEIGHT = floats(1, 2, 3, 4)


def giving(tensor):
    """A model whose output is that initializer."""
    model = parse("", "y = Identity(w)")
    (model.graph.initializer if isinstance(tensor, TensorProto) else model.graph.sparse_initializer).append(
        tensor
    )
    return model


def save_external(path, location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(giving(tensor).SerializeToString())
    return path


def output_of(model):
    return build(model).run({})["y"]


INTEGERS = [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [2, 4, 8, 16, 32, 64]]
TYPES = ["BOOL", *INTEGERS, "FLOAT4E2M1", "FLOAT8E5M2", "BFLOAT16", "FLOAT16", "FLOAT", "DOUBLE"]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", TYPES)
def test_element_types(name, raw):
    code = getattr(TensorProto, name)
    values = np.array([1, 0, 3 if "U" in name else -2, 1, 1]).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code, [5], values)
    assert_same(output_of(giving(tensor)), values, rtol=0, atol=0)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    values = numpy_helper.from_array(floats(7, 8), "w")
    tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    assert output_of(giving(tensor)).tolist() == [[0, 7, 0], [0, 0, 8]]


def test_external_data_beyond_4_gigabytes(tmp_path):
    offset = 2**32 + 3
    with (tmp_path / "data").open("wb") as file:
        file.seek(offset)
        file.write(WEIGHT.tobytes())
    assert_same(output_of(save_external(tmp_path / "m.onnx", "data", offset=offset, length=16)), WEIGHT)


def test_external_data_in_a_cache_of_links(tmp_path):
    save_external(tmp_path / "blobs/1", "m.data")
    (tmp_path / "blobs/2").write_bytes(WEIGHT.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/1")
    (tmp_path / "snapshot/m.data").symlink_to("../blobs/2")
    assert_same(output_of(tmp_path / "snapshot/m.onnx"), WEIGHT)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("../outside", {}, "not inside the model's folder"),
        ("{folder}/outside", {}, "not inside the model's folder"),
        ("absent", {}, "cannot read .*absent: No such file"),
        ("data", {"offset": 4}, "cut short: it has 16 bytes, but 16 are needed at offset 4"),
        ("data", {"offset": -4}, "the offset '-4'"),
        ("data", {"length": 12}, "12 bytes of data, not 16"),
    ],
)
def test_bad_external_data(location, entries, message, tmp_path):
    path = save_external(tmp_path / "model/m.onnx", location.format(folder=tmp_path), **entries)
    for name in ["outside", "model/data"]:
        (tmp_path / name).write_bytes(WEIGHT.tobytes())
    with pytest.raises(kiln.Error, match=f"m.onnx: tensor 'w': .*{message}"):
        build(path)


def test_bytes_have_no_external_data(tmp_path):
    with pytest.raises(kiln.Error, match="must be loaded by its path"):
        build(save_external(tmp_path / "m.onnx", "data").read_bytes())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read .*m.onnx: No such file"),
        (b"", "m.onnx is empty"),
        (b"<html>Not found</html>", "m.onnx is not an ONNX model"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
            "Git LFS pointer.*\n.*git lfs pull",
        ),
        (
            giving(TensorProto(name="w", data_type=1, dims=[9], raw_data=b"1234")).SerializeToString(),
            "4 bytes of data, not 36",
        ),
        (giving(TensorProto(name="w", data_type=1, dims=[0, 2**40, 2**40])).SerializeToString(), "too large"),
        (giving(TensorProto(name="w", data_type=1, dims=[-1])).SerializeToString(), "negative size"),
        (
            giving(helper.make_tensor("w", TensorProto.STRING, [1], [b"a"])).SerializeToString(),
            "weight 'w': strings",
        ),
    ],
    ids=["missing", "empty", "html", "pointer", "short tensor", "empty but vast", "negative size", "strings"],
)
def test_bad_file(contents, message, tmp_path):
    if contents is not None:
        (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(kiln.Error, match=message):
        build(tmp_path / "m.onnx")


def test_a_file_cut_anywhere():
    model = giving(numpy_helper.from_array(WEIGHT, "w"))
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(kiln.Error, match="cut short"):
            build(whole[:length])


def test_backend_runs_a_node():
    outputs = kiln.backend.run_node(
        onnx.helper.make_node("Clip", ["x", "", "top"], ["y"]), [WEIGHT, np.float32(2)]
    )
    assert outputs[0].tolist() == outputs["y"].tolist() == [1, 2, 2, 2]
    assert kiln.backend.supports_device("CPU")


@pytest.mark.parametrize(("producer", "last"), [("pytorch", 4), ("other", 8 / 3)])
def test_corners_align_as_the_exporter_means(producer, last):
    resize = 'y = Resize <mode="linear", coordinate_transformation_mode="align_corners"> (x, "", s)'
    model = parse("float[5] x", resize, s=np.array([0.5], np.float32))
    model.producer_name = producer
    y = kiln.build(model.SerializeToString(), device="cpu").run({"x": np.arange(5, dtype=np.float32)})["y"]
    np.testing.assert_allclose(y, [0, last], rtol=1e-6)
