"""The HTTP side of `kiln serve`, with an engine in this process in place of the replicas."""

import asyncio
import gzip
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from small_models import AFFINE, LOOKUP, SEQUENCE, identity, parse

import kiln

triton = pytest.importorskip("tritonclient.http")
pytest.importorskip("ray")

import uvicorn
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from kiln.serve._app import App, Limits
from kiln.serve._batching import Batcher
from kiln.serve._protocol import RequestError, Signature
from kiln.serve._replica import BatchRunner

LIMIT = 4096
INFER = "/v2/models/m/infer"
ROW = {"name": "input", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}


def engine_of(text):
    return kiln.build(parse(text), device="cpu", level=0)


@contextmanager
def served(text, queue=64, batch=8, delay=0, before_run=lambda: None):
    engine = engine_of(text)
    runner = BatchRunner(engine)

    async def run(requests):
        await asyncio.to_thread(before_run)
        return runner.run(requests)

    limits = Limits(1, batch, delay, queue, LIMIT)
    app = App("m", Signature(engine.inputs, engine.outputs), limits, run, lambda: True)
    server = uvicorn.Server(uvicorn.Config(app.asgi(), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def affine():
    with served(AFFINE) as url:
        yield url


def send(url, body=None, headers={}, path=INFER):  # noqa: B006
    connection = http.client.HTTPConnection(url, timeout=60)
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def tensor(name, array, binary=True):
    result = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return result.set_data_from_numpy(array, binary)


def test_health_and_metadata(affine):
    client = triton.InferenceServerClient(affine)
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("m") and client.is_model_ready("m", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("m", "2")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("m")["inputs"] == [
        {"name": "input", "datatype": "FP32", "shape": [-1, 3]}
    ]
    config = client.get_model_config("m")
    assert (config["max_batch_size"], config["output"][1]["dims"]) == (8, [1])
    with pytest.raises(InferenceServerException, match="404.*Not Found"):
        client.get_model_repository_index()


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_chosen_outputs(affine, binary, compression):
    result = triton.InferenceServerClient(affine).infer(
        "m",
        [tensor("input", np.float32([[1, 2, 3], [4, 5, 6]]), binary)],
        outputs=[
            triton.InferRequestedOutput("total", binary),
            triton.InferRequestedOutput("output", not binary),
        ],
        request_id="é7",
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.as_numpy("output").tolist() == [[1, 4, 9], [4, 10, 18]]
    assert result.as_numpy("total").tolist() == [[6], [15]]
    assert ("data" in result.get_output("total")) != binary
    assert result.get_response()["id"] == "é7"


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        ("bool[n]", np.array([True, False])),
        ("int8[n]", np.int8([-128, 127])),
        ("uint64[n]", np.uint64([1, 2**64 - 1])),
        ("float16[n]", np.float16([0.1, np.inf, np.nan])),
        ("bfloat16[n]", np.array([0.1, 1e30], ml_dtypes.bfloat16)),
        ("double", np.array(0.1)),
        ("float[n, 2]", np.zeros((0, 2), np.float32)),
    ],
)
def test_values_come_back_unchanged(declared, values):
    with served(identity(declared)) as url:
        # The client has no JSON form of BF16.
        for binary in [True] if "bfloat" in declared else [True, False]:
            outputs = [triton.InferRequestedOutput("y", binary)]
            result = triton.InferenceServerClient(url).infer(
                "m", [tensor("x", values, binary)], outputs=outputs
            )
            got = result.as_numpy("y")
            assert (got.dtype, got.shape, got.tobytes()) == (values.dtype, values.shape, values.tobytes())


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"inputs": [ROW | {"data": [[1, 2.0, 3e0]]}], "id": None, "parameters": None}).encode(),
        b"\xef\xbb\xbf" + json.dumps({"inputs": [ROW]}, indent=1).replace("\n", "\r\n").encode(),
        json.dumps({"inputs": [ROW]}).encode("utf-16"),
    ],
)
def test_json_as_people_write_it(affine, body):
    status, text = send(affine, body)
    assert (status, json.loads(text)["outputs"][0]["data"]) == (200, [1, 4, 9])


def binary_row(size, data):
    row = {"name": "input", "datatype": "FP32", "shape": [1, 3], "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [row]}).encode()
    return head + data, {"Inference-Header-Content-Length": str(len(head))}


def changed(**fields):
    return {"inputs": [ROW | fields]}, {}


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ((b"", {}), 400, "not JSON"),
        ((b"\xff", {}), 400, "not JSON"),
        ((b"[" * LIMIT, {}), 400, "not JSON"),
        ((b"[]", {}), 400, "JSON object"),
        (({}, {}), 400, "'input' is missing"),
        (({"inputs": 3}, {}), 400, "must be a list"),
        (({"inputs": [3]}, {}), 400, "with a name"),
        (({"inputs": [ROW, ROW]}, {}), 400, "twice"),
        (({"inputs": [ROW], "id": 3}, {}), 400, "must be a string"),
        (({"inputs": [ROW], "outputs": [{"name": "z"}]}, {}), 400, "none of the model's outputs"),
        (
            ({"inputs": [ROW], "outputs": [{"name": "total", "parameters": {"classification": 2}}]}, {}),
            400,
            "not supp",
        ),
        (changed(name="\ud800"), 400, "none of the model's inputs"),
        (changed(datatype="FP64"), 400, "datatype FP32"),
        (changed(shape=[-1, 3]), 400, "list of sizes"),
        (changed(shape=[True, 3]), 400, "list of sizes"),
        (changed(shape=[2, 3]), 400, "needs 6"),
        (changed(shape=[3, 1]), 400, "input"),
        (changed(shape=[3]), 400, "input"),
        (changed(shape=[0, 2**62, 2**62], data=[]), 400, "too large"),
        (changed(data=None), 400, "must be a list"),
        (changed(data=["1", 2, 3]), 400, "no FP32"),
        (changed(data=[[1, 2], 3]), 400, "no FP32"),
        (changed(data=[1e39, 2, 3]), 400, "range"),
        (changed(data=[10**400, 2, 3]), 400, "range"),
        (binary_row(12, bytes(11)), 400, "11 bytes left"),
        (binary_row(12, bytes(13)), 400, "belong to no input"),
        (binary_row(8, bytes(8)), 400, "needs 12"),
        (binary_row("12", bytes(12)), 400, "binary_data_size"),
        ((b"{}", {"Inference-Header-Content-Length": "x"}), 400, "Inference-Header"),
        ((b"{}", {"Inference-Header-Content-Length": "3"}), 400, "Inference-Header"),
        ((b"{}", {"Content-Encoding": "gzip"}), 400, "not gzip"),
        ((gzip.compress(b"{}", mtime=0)[:-4], {"Content-Encoding": "gzip"}), 400, "whole"),
        ((b"{}", {"Content-Encoding": "br"}), 415, "gzip or deflate"),
        ((bytes(LIMIT + 1), {}), 413, "4096 bytes"),
        (([bytes(LIMIT), b"0"], {}), 413, "4096 bytes"),  # in chunks, with no length ahead
        ((gzip.compress(bytes(100 * LIMIT), mtime=0), {"Content-Encoding": "gzip"}), 413, "4096 bytes"),
    ],
)
def test_a_bad_request_is_told_why(affine, request_, status, words):
    got, text = send(affine, *request_)
    assert got == status and words in json.loads(text)["error"], text


@pytest.mark.parametrize("ids", [[1.5], [2**31], [True]])
def test_json_integers_are_never_changed(ids):
    engine = engine_of(identity("int32[n]"))
    body = json.dumps({"inputs": [{"name": "x", "datatype": "INT32", "shape": [1], "data": ids}]})
    with pytest.raises(RequestError, match="INT32"):
        Signature(engine.inputs, engine.outputs).parse(body.encode(), None)


@pytest.mark.parametrize("text", [SEQUENCE, identity("float8e5m2[2]")])
def test_a_model_that_the_protocol_cannot_carry(text):
    engine = engine_of(text)
    with pytest.raises(kiln.Error, match="cannot carry"):
        Signature(engine.inputs, engine.outputs)


def test_a_bad_request_does_not_fail_its_batch_mates():
    def look_up(index):
        inputs = [("ids", "INT32", index), ("mask", "INT64", 1)]
        tensors = [
            {"name": name, "datatype": kind, "shape": [1], "data": [value]} for name, kind, value in inputs
        ]
        status, text = send(url, {"inputs": tensors})
        return json.loads(text)["outputs"][0]["data"][0] if status == 200 else status

    # The batch leaves only when it is full.
    with served(LOOKUP, batch=4, delay=600) as url, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(look_up, [0, 99, 2, 4])) == [10, 400, 12, 14]
        metrics = send(url, path="/metrics")[1].splitlines()
    assert {"kiln_batch_requests_count 1.0", 'kiln_requests_total{status="400"} 1.0'} <= set(metrics)


def test_a_full_queue_answers_503_and_recovers():
    running, released = threading.Event(), threading.Event()
    with (
        served(AFFINE, queue=1, before_run=lambda: (running.set(), released.wait(60))) as url,
        ThreadPoolExecutor() as pool,
    ):
        first = pool.submit(send, url, {"inputs": [ROW]})
        running.wait(60)
        refused, live = send(url, {"inputs": [ROW]}), send(url, path="/v2/health/live")
        released.set()
        assert (refused[0], live[0], first.result()[0], send(url, {"inputs": [ROW]})[0]) == (
            503,
            200,
            200,
            200,
        )


def through_batcher(requests, run, most_rows=4):
    async def gather():
        batcher = Batcher(run, 1, most_rows, 0)
        return await asyncio.gather(*map(batcher.infer, requests), return_exceptions=True)

    return asyncio.run(gather())


def test_batches_hold_like_shapes_up_to_the_limit():
    batches = []

    async def run(requests):
        batches.append([request["x"].shape for request in requests])
        return requests

    shapes = [(1, 2), (1, 3), (2, 2), (5, 2), (2, 2), (3, 3), (0, 2), ()]
    answers = through_batcher([{"x": np.zeros(shape)} for shape in shapes], run)
    assert [answer["x"].shape for answer in answers] == shapes
    assert batches == [[(1, 2), (2, 2)], [(1, 3), (3, 3)], [(5, 2)], [(2, 2)], [(0, 2)], [()]]


def test_a_request_that_kills_replicas_fails_alone():
    async def run(requests):
        if any(request["x"][0] == 1 for request in requests):
            raise ConnectionError
        return requests

    first, second, third = through_batcher([{"x": np.array([value])} for value in range(3)], run)
    assert (first["x"][0], second.status, third["x"][0]) == (0, 500, 2)


@pytest.mark.parametrize(("axis", "runs_of_the_last"), [(1, 1), (0, 2)])
def test_a_model_whose_rows_mix_is_not_batched(axis, runs_of_the_last):
    engine = engine_of(f"m (float[n, 2] x) => (float[n, 2] y) {{ y = Softmax<axis = {axis}>(x) }}")
    requests = [{"x": np.float32([[0, 1]])}, {"x": np.float32([[3, 1], [2, 2]])}]
    expected = [engine.run(request)["y"] for request in requests]
    runner, run, runs = BatchRunner(engine), engine.run, []
    engine.run = lambda inputs: (runs.append(1), run(inputs))[1]
    for _ in range(8):
        runs.clear()
        for answer, wanted in zip(runner.run(requests), expected, strict=True):
            np.testing.assert_allclose(answer["y"], wanted, rtol=1e-6)
    assert len(runs) == runs_of_the_last
