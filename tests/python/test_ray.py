"""kiln on Ray. Each cluster is on loopback, and runs in a process of its own."""

import asyncio
import json
import secrets
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from small_models import AFFINE, SUBTRACT, identity, parse, save

import kiln

triton = pytest.importorskip("tritonclient.http")
pytest.importorskip("ray")

import psutil

from kiln.ray import Predictor, _shipping
from serving import outside_addresses, serving

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def cluster(monkeypatch):
    """The settings for one. Without a token Ray would write its own to the user's home."""
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    monkeypatch.setenv("PYTHONPATH", str(Path(kiln.__file__).parents[1]))


def predictor(text, columns=None, **options):
    engine = kiln.build(parse(text), device="cpu", level=0, **options)
    model = SimpleNamespace(inputs=engine.inputs, outputs=engine.outputs, profiles=engine.profiles)
    model.load = lambda: engine
    return Predictor(model, columns)


def ragged(*rows):
    return np.fromiter(map(np.array, rows), object)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (AFFINE, {}),
        (AFFINE.replace("[n,", "[1,"), {}),
        (AFFINE.replace("[n,", "[4,"), {}),
        (AFFINE, {"shapes": {"input": "2x3:2x3:3x3"}}),
    ],
)
def test_a_predictor_takes_any_number_of_rows(text, options):
    rows = np.arange(21.0).reshape(7, 3)
    result = predictor(text, {"input": "features"}, **options)({"id": np.arange(7), "features": rows})
    assert list(result) == ["id", "output", "total"]
    assert result["id"].tolist() == list(range(7))
    np.testing.assert_array_equal(result["output"], rows * [1, 2, 3])


def test_a_predictor_takes_rows_of_different_lengths():
    text = """m (int32[n, k] x) => (int32[n, k] y, int32[n] top) <int64[1] axes = {1}> {
        y = Neg(x)  top = ReduceMax<keepdims = 0>(x, axes) }"""
    result = predictor(text)({"x": ragged([1, 2], [3], [4, 5])})
    assert [row.tolist() for row in result["y"]] == [[-1, -2], [-3], [-4, -5]]
    assert (result["top"].dtype, result["top"].tolist()) == (np.int32, [2, 3, 5])


def test_a_predictor_takes_the_nested_lists_of_a_table():
    import pyarrow

    def run(rows):
        column = pyarrow.array(rows).to_numpy(zero_copy_only=False)
        return predictor(identity("float[n, 2, 2]"))({"x": column})["y"].tolist()

    rows = np.arange(12.0).reshape(3, 2, 2).tolist()
    assert run(rows) == rows
    with pytest.raises(kiln.Error, match="different lengths"):
        run([[[1.0], [2.0, 3.0]]])


@pytest.mark.parametrize(
    ("text", "columns", "batch", "words"),
    [
        (identity("int8[n]"), None, {"x": np.array([128])}, "do not fit"),
        (identity("int8[n]"), None, {"x": np.array([1.5])}, "takes int8"),
        (identity("float16[n]"), None, {"x": np.array([1e6])}, "do not fit"),
        (identity("float[n]"), None, {"z": np.zeros(1)}, "needs a column 'x'"),
        (identity("float[n]"), None, {"x": np.zeros(1), "y": np.zeros(1)}, "would replace"),
        (identity("float[n]"), {"z": "x"}, {}, "no input 'z'"),
        (SUBTRACT.replace("[2] b", "[1] b"), None, {}, "no batch axis"),
    ],
)
def test_a_predictor_refuses(text, columns, batch, words):
    with pytest.raises(kiln.Error, match=words):
        predictor(text, columns)(batch)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("serve missing.onnx", 1, "no file missing.onnx"),
        ("serve m.onnx --replicas 0", 2, "not a number from 1"),
        ("serve m.onnx --shape 1x3", 2, "NAME=MIN:OPT:MAX"),
        ("video in.y4m -m m.onnx -o out.mkv --ray local", 1, "in.y4m"),
    ],
)
def test_a_mistake_is_refused_before_any_cluster_starts(cli, arguments, status, words):
    save(AFFINE, Path("m.onnx"))
    assert words in cli(arguments, status=status).stderr


def test_the_servers_errors_are_json_too(cli):
    report = json.loads(cli("serve missing.onnx --json", status=1).stdout)
    assert report == {"error": "there is no file missing.onnx", "fix": ""}


def test_another_worker_takes_over_when_a_lease_runs_out(monkeypatch):
    monkeypatch.setattr(_shipping.ray, "put", lambda file: file)
    monkeypatch.setattr(_shipping, "LEASE_SECONDS", 0.1)

    async def story():
        depot = _shipping._Depot("portable")
        assert await depot.fetch("a") == await depot.fetch("b") == ("portable", True)
        await depot.deliver("a", "tuned")
        assert await depot.fetch("a") == ("tuned", False)
        assert await depot.fetch("b") == ("portable", True)
        assert await depot.turns() == {"a": 1, "b": 2}

    asyncio.run(story())


@pytest.mark.xdist_group("ray")
def test_a_server_with_its_own_cluster(cluster, tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with serving(save(AFFINE, tmp_path / "m.onnx"), "--max-batch", "8", "--json") as url:
        client = triton.InferenceServerClient(url, network_timeout=300)
        assert client.is_server_ready()
        rows = triton.InferInput("input", [1, 3], "FP32").set_data_from_numpy(np.float32([[1, 2, 3]]))
        assert client.infer("m", [rows]).as_numpy("output").tolist() == [[1, 4, 9]]
        many = np.arange(3_000_000, dtype=np.float32).reshape(-1, 3)  # over gRPC's usual limit
        large = triton.InferInput("input", many.shape, "FP32").set_data_from_numpy(many)
        np.testing.assert_array_equal(client.infer("m", [large]).as_numpy("output"), many * [1, 2, 3])

        (server,) = set(psutil.Process().children()) - before
        names = {each.name(): each for each in server.children(recursive=True)}
        next(process for name, process in names.items() if name.startswith("ray::ServeRepli")).kill()
        assert client.infer("m", [rows]).as_numpy("total").tolist() == [[6]]

        assert outside_addresses(server) == []
        started = server.children(recursive=True)
        assert not [each for each in started if "dashboard.py" in " ".join(each.cmdline())]
    alive = psutil.wait_procs(started, timeout=30)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.xdist_group("ray")
def test_two_nodes_lose_nothing_when_workers_die(cluster):
    sizes = ["--rows", "2048", "--frames", "200", "--seconds", "2", "--batches", "32"]
    sizes += ["--second-isa", "sse2"]
    command = [sys.executable, ROOT / "bench/scale_out.py", *sizes]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    for part in ("rows", "film", "serve"):
        assert report[part]["killed"] == 1 and not any(report[part]["faults"].values())
    assert list(report["kinds"]["specialisations"].values()) == [1, 1]
    assert set(report["rows"]["specialisations"].values()) == {1}
    assert report["serve"]["addresses beyond loopback"] == []
