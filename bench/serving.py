"""Starts `kiln serve`, loads it through Triton's client, and times the same engine without it."""

import asyncio
import ipaddress
import itertools
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tritonclient.http.aio as triton
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import kiln

Arrays = dict[str, NDArray[Any]]
KILN = Path(kiln.__file__).parents[2] / "bin/kiln"
DISTINCT_ROWS = 256
# Relative to an output's largest value, in fp32.
MOST_ERROR = 1e-4


class Case:
    """Seeded rows for a model, and what ONNX Runtime makes of each."""

    def __init__(self, model: Path, size: int) -> None:
        self.model = model.resolve()
        self.engine = kiln.build(model, device="cpu")
        random = np.random.default_rng(0)
        self.inputs: Arrays = {}
        for port in self.engine.inputs:
            shape = [DISTINCT_ROWS, *(each if isinstance(each, int) else size for each in port.shape[1:])]
            # 0 and 1 are valid as a token, a segment and a mask alike.
            values = random.standard_normal(shape) if port.dtype.kind == "f" else random.integers(0, 2, shape)
            self.inputs[port.name] = values.astype(port.dtype)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        session = import_module("onnxruntime").InferenceSession(model)
        names = [port.name for port in self.engine.outputs]
        self.outputs: Arrays = dict(zip(names, session.run(names, self.inputs), strict=True))
        self.slack = {name: MOST_ERROR * np.abs(values).max() for name, values in self.outputs.items()}

    def count_wrong(self, rows: NDArray[Any], outputs: Arrays) -> int:
        right = np.ones(len(rows), bool)
        for name, expected in self.outputs.items():
            wanted = expected[rows % DISTINCT_ROWS]
            if outputs[name].shape != wanted.shape:
                return len(rows)
            right &= (np.abs(outputs[name] - wanted) <= self.slack[name]).reshape(len(rows), -1).all(axis=1)
        return int(np.sum(~right))


def children_seconds() -> float:
    """The processor time of this process's descendants, which are the cluster and the server."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def summary(latencies: list[float], rows_in_each: int, seconds: float, busy_seconds: float) -> dict[str, Any]:
    median, p99 = (round(1000 * float(each), 2) for each in np.percentile(latencies, [50, 99]))
    rows = len(latencies) * rows_in_each
    return {
        "rows": rows,
        "rows a second": round(rows / seconds),
        "median ms": median,
        "p99 ms": p99,
        "processor ms a row": round(1000 * busy_seconds / rows, 3),
    }


def call_directly(case: Case, batch: int, seconds: float) -> dict[str, Any]:
    inputs = {name: values[:batch] for name, values in case.inputs.items()}
    case.engine.run(inputs)
    times, busy = [time.perf_counter()], time.process_time()
    while times[-1] < times[0] + seconds:
        case.engine.run(inputs)
        times.append(time.perf_counter())
    return summary(np.diff(times).tolist(), batch, times[-1] - times[0], time.process_time() - busy)


@contextmanager
def serving(model: Path, *options: str) -> Iterator[str]:
    """Gives the host and port of a server that calls the model "m", and then stops it as Ctrl-C does."""
    command: list[str | Path] = [KILN, "serve", model, "--name", "m", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            line = server.stdout.readline()
            if "http://" not in line:
                raise RuntimeError("kiln serve did not start")
            url = json.loads(line)["url"] if "--json" in options else line.split()[1]
            yield url.split("/")[2]
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()
    if server.returncode != 0:
        raise RuntimeError(f"kiln serve ended with the status {server.returncode}")


def load_server(
    case: Case, url: str, clients: int, seconds: float, meanwhile: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    """Each client has its own connection, and sends a row as soon as it has the answer to the last."""
    requests = [
        [
            triton.InferInput(
                name, [1, *values.shape[1:]], np_to_triton_dtype(values.dtype)
            ).set_data_from_numpy(values[row : row + 1])
            for name, values in case.inputs.items()
        ]
        for row in range(DISTINCT_ROWS)
    ]
    order = itertools.cycle(range(DISTINCT_ROWS))
    latencies: list[float] = []
    faults = {"wrong": 0, "failed": 0}

    async def client(end: float) -> None:
        async with triton.InferenceServerClient(url) as connection:
            while (start := time.perf_counter()) < end:
                row = next(order)
                try:
                    result = await connection.infer("m", requests[row])
                except InferenceServerException:
                    faults["failed"] += 1
                    continue
                latencies.append(time.perf_counter() - start)
                outputs = {name: result.as_numpy(name) for name in case.outputs}
                faults["wrong"] += case.count_wrong(np.array([row]), outputs)

    async def all_clients(end: float) -> None:
        asyncio.get_running_loop().call_later(seconds / 3, meanwhile)
        await asyncio.gather(*(client(end) for _ in range(clients)))

    busy, start = children_seconds(), time.perf_counter()
    asyncio.run(all_clients(start + seconds))
    return summary(latencies, 1, time.perf_counter() - start, children_seconds() - busy) | faults


def outside_addresses(root: psutil.Process) -> list[str]:
    """Those other than loopback that the process or its descendants listen on or are connected to."""
    found = set()
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                for end in filter(None, (connection.laddr, connection.raddr)):
                    if not ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback:
                        found.add(f"{end.ip}:{end.port} in {process.name()}")
    return sorted(found)
