"""Runs kiln on a Ray cluster of two nodes on this machine, kills workers, and checks every answer.

  python bench/scale_out.py                          # serve, kinds, film and rows
  python bench/scale_out.py rows --kill node
  python bench/scale_out.py serve --model minilm.onnx --size 32

It prints what it finds as JSON, and fails if a row, a frame or an answer is lost, doubled or wrong.
"""

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import kiln.ray
from serving import DISTINCT_ROWS, KILN, Arrays, Case, call_directly, load_server, outside_addresses, serving

ROWS_IN_BLOCK = 128
FRAME = (64, 96)


def save_model(path: Path, text: str, **shapes: tuple[int, ...]) -> Path:
    """With seeded weights of those shapes."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
    onnx.save(model, path)
    return path


def perceptron(folder: Path) -> Path:
    text = """perceptron (float[n, 256] x) => (float[n, 16] y) {
        a = Gemm<transB = 1>(x, u)  b = Relu(a)  c = Gemm<transB = 1>(b, v)  d = Relu(c)
        y = Gemm<transB = 1>(d, w) }"""
    return save_model(folder / "perceptron.onnx", text, u=(2048, 256), v=(2048, 2048), w=(16, 2048))


class DyingPredictor(kiln.ray.Predictor):
    """Dies once, with a batch computed but not handed over, and with `node` takes that node along."""

    def __init__(self, model: kiln.ray.Shipment, from_row: int, mark: Path, node: str | None) -> None:
        super().__init__(model)
        self.from_row, self.mark, self.node = from_row, mark, node

    def __call__(self, batch: Any) -> Arrays:
        results = super().__call__(batch)
        here = self.node in (None, ray.get_runtime_context().get_node_id())
        if here and batch["id"][-1] >= self.from_row and not self.mark.exists():
            self.mark.touch()
            if self.node:
                os.kill(os.getppid(), signal.SIGKILL)  # the node's manager
            os.kill(os.getpid(), signal.SIGKILL)
        return results


def kinds(case: Case) -> dict[str, Any]:
    """Two workers on each node load one shipment."""
    model = kiln.ray.ship(case.model, device="cpu")

    def run(inputs: Arrays) -> Arrays:
        return model.load().run(inputs)

    task: Any = ray.remote(num_cpus=1)(run)
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()] * 2
    answers = ray.get([task.options(scheduling_strategy=place).remote(case.inputs) for place in places])
    wrong = sum(case.count_wrong(np.arange(DISTINCT_ROWS), answer) for answer in answers)
    turns = model.specialisations()
    return {
        "workers": len(places),
        "specialisations": turns,
        "faults": {"wrong": wrong, "repeated": sum(turns.values()) - len(turns)},
    }


def rows(case: Case, folder: Path, options: argparse.Namespace, node: str) -> dict[str, Any]:
    model = kiln.ray.ship(case.model, device="cpu")
    inputs, mark = case.inputs, folder / "killed"

    def add_inputs(batch: Any) -> Any:
        return batch | {name: values[batch["id"] % len(values)] for name, values in inputs.items()}

    ray.data.DataContext.get_current().enable_progress_bars = False
    source = ray.data.range(options.rows, override_num_blocks=options.rows // ROWS_IN_BLOCK)
    results = source.map_batches(add_inputs, batch_format="numpy").map_batches(
        DyingPredictor,
        fn_constructor_args=(model, options.rows // 3, mark, node if options.kill == "node" else None),
        batch_size=ROWS_IN_BLOCK // 4,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=1,
    )
    seen, wrong = np.zeros(options.rows, int), 0
    for batch in results.iter_batches(batch_size=None):
        np.add.at(seen, batch["id"], 1)
        wrong += case.count_wrong(batch["id"], batch)
    return {
        "rows": options.rows,
        "killed": int(mark.exists()),
        "faults": {"lost": int(np.sum(seen == 0)), "doubled": int(np.sum(seen > 1)), "wrong": wrong},
        "specialisations": model.specialisations(),
    }


def descendant(word: str) -> psutil.Process | None:
    """Of this process, with that in its command line."""
    for process in psutil.Process().children(recursive=True):
        try:
            if word in " ".join(process.cmdline()):
                return process
        except psutil.NoSuchProcess:
            continue
    return None


def film(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    text = """denoiser (float[1, 3, h, w] x) => (float[1, 3, h, w] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Relu(a)  c = Conv<pads = [1, 1, 1, 1]>(b, second)
        d = Conv<pads = [1, 1, 1, 1]>(c, third)  e = Mul(d, d)  y = Sub(x, e) }"""
    shapes = {"first": (64, 3, 3, 3), "second": (64, 64, 3, 3), "third": (3, 64, 3, 3)}
    model = save_model(folder / "denoiser.onnx", text, **shapes)
    size = FRAME[0] * FRAME[1] * 3 // 2
    frames = np.random.default_rng(0).integers(96, 160, (options.frames, size), np.uint8)
    header = f"YUV4MPEG2 W{FRAME[1]} H{FRAME[0]} F25:1 Ip A1:1 C420mpeg2\n".encode()
    (folder / "in.y4m").write_bytes(header + b"".join(b"FRAME\n" + frame.tobytes() for frame in frames))

    def read(name: str) -> Any:
        decode = [f"{sys.prefix}/bin/ffmpeg", "-v", "error", "-i", name, "-fps_mode", "passthrough"]
        data = subprocess.check_output([*decode, "-f", "rawvideo", "-"], cwd=folder)
        return np.frombuffer(data, np.uint8).reshape(-1, size).astype(int)

    command: list[str | Path] = [KILN, "video", "in.y4m", "-m", model, "--codec", "ffv1", "--segment", "20"]
    command += ["--device", "cpu", "--quiet"]
    subprocess.run([*command, "-o", "alone.mkv"], cwd=folder, check=True)
    killed = 0
    with subprocess.Popen([*command, "-o", "spread.mkv", "--ray", address()], cwd=folder) as job:
        worker = None
        while job.poll() is None and not killed:
            if worker is None:
                program = descendant("--segments 1::2")
                worker = program and program.parent()
            # Once the second worker has finished a segment, it is in the middle of its next.
            elif (folder / "spread.mkv.part/1.times").exists():
                worker.kill()
                killed = 1
            time.sleep(0.02)
    if job.returncode != 0:
        sys.exit("kiln video --ray failed")
    alone, spread = read("alone.mkv"), read("spread.mkv")
    # Neighbouring frames differ by tens of code values, and kernels by their rounding.
    wrong = sum(int(np.abs(a - b).max() > 1) for a, b in zip(alone, spread, strict=False))
    faults = {"lost or doubled": abs(len(spread) - options.frames), "wrong": wrong}
    return {"frames": options.frames, "killed": killed, "faults": faults}


def serve(case: Case, options: argparse.Namespace) -> dict[str, Any]:
    report: dict[str, Any] = {"killed": 0}

    def kill_a_replica() -> None:
        if replica := descendant("ray::ServeReplica"):
            replica.kill()
            report["killed"] += 1

    loads = {}
    for batch in options.batches:
        report[f"direct, batch {batch}"] = call_directly(case, batch, options.seconds / 6)
        flags = ["--ray", address(), "--device", "cpu", "--replicas", "2", "--max-batch", str(batch)]
        with serving(case.model, *flags, "--threads", str(max(1, len(os.sched_getaffinity(0)) // 2))) as url:
            loads[f"served, batch {batch}"] = load_server(case, url, options.clients, options.seconds)
            if batch == options.batches[-1]:
                loads["served, with a replica killed"] = load_server(
                    case, url, options.clients, options.seconds / 3, meanwhile=kill_a_replica
                )
                del loads["served, with a replica killed"]["processor ms a row"]  # it took its count along
            report["addresses beyond loopback"] = outside_addresses(psutil.Process())
    faults = {kind: sum(load[kind] for load in loads.values()) for kind in ("wrong", "failed")}
    return report | loads | {"faults": faults}


def address() -> str:
    return str(ray.get_runtime_context().gcs_address)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=["serve", "kinds", "film", "rows"], help="by default all")
    parser.add_argument("--model", type=Path, help="for rows and serve; by default a perceptron of 19 MB")
    parser.add_argument("--size", type=int, default=32, help="of the model's other dynamic axes")
    parser.add_argument("--kill", choices=["worker", "node"], default="worker", help="in rows")
    parser.add_argument("--second-isa", help="makes the second node another kind of device, as KILN_CPU_ISA")
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--frames", type=int, default=600)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    options = parser.parse_args()

    load_before = os.getloadavg()[0]
    # A node needs a core for each predictor, and one for reading rows. It may be left with both predictors.
    cores = max(3 if options.kill == "node" else 2, len(os.sched_getaffinity(0)) // 2)
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray reports each death there
        kiln.ray.init(num_cpus=cores, num_gpus=0, logging_level=logging.ERROR, log_to_driver=False)
        variables = {"KILN_CPU_ISA": options.second_isa} if options.second_isa else {}
        node = stack.enter_context(kiln.ray.local_node(cores, variables))
        stack.callback(ray.shutdown)
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        folder = Path(scratch)
        case = Case(options.model or perceptron(folder), options.size)
        parts: dict[str, Callable[[], dict[str, Any]]] = {  # rows comes last, since it may kill the node
            "serve": lambda: serve(case, options),
            "kinds": lambda: kinds(case),
            "film": lambda: film(folder, options),
            "rows": lambda: rows(case, folder, options, node),
        }
        report = {name: run() for name, run in parts.items() if name in (options.parts or parts)}
    print(
        json.dumps(
            {
                "load average before and after": [
                    round(load, 1) for load in (load_before, os.getloadavg()[0])
                ],
                **report,
            },
            indent=2,
        )
    )
    return any(part.get("killed", 1) != 1 or any(part["faults"].values()) for part in report.values())


if __name__ == "__main__":
    sys.exit(main())
