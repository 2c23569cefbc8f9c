"""What it costs to start running a model on the CPU, for kiln and for ONNX Runtime.

Models are given as for cpu.py. Each runtime has a new process, in which it loads the model and runs it three
times. Memory is that process's peak, and "idle" its processor time in a second without work, soon after.
The first load includes that of whatever libraries the import left out, so the model is then loaded again.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

from command import find_kiln

# Threads of both runtimes spin for a moment after their last work.
SETTLING_SECONDS = 0.1
IDLE_SECONDS = 0.2


def load(module: Any, model: str, threads: int) -> Any:
    if module.__name__ == "kiln":
        return module.load(model, device="cpu", knobs={"threads": threads})
    settings = module.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    return module.InferenceSession(model, settings, ["CPUExecutionProvider"])


def start(runtime: str, model: str, inputs_file: str, threads: str) -> None:
    """The new process, which imports no runtime but its own."""
    inputs = dict(np.load(inputs_file))
    began = time.perf_counter()
    module = importlib.import_module(runtime)
    imported = time.perf_counter()
    loaded = load(module, model, int(threads))
    ready = time.perf_counter()
    for _ in range(3):
        loaded.run(*([inputs] if runtime == "kiln" else [None, inputs]))
    time.sleep(SETTLING_SECONDS)
    busy = time.process_time()
    time.sleep(IDLE_SECONDS)
    busy = time.process_time() - busy
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    del loaded
    again = time.perf_counter()
    _kept = load(module, model, int(threads))
    figures = {
        "again": 1e3 * (time.perf_counter() - again),
        "import": 1e3 * (imported - began),
        "load": 1e3 * (ready - imported),
        "memory": int(peak) / 1024,
        "idle": 1e3 * busy / IDLE_SECONDS,
    }
    print(json.dumps(figures))


def least_of_starts(count: int, *arguments: object) -> dict[str, float]:
    command = [sys.executable, __file__, "--start", *map(str, arguments)]
    # NumPy's threads spin too.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    runs = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(count)]
    return {name: min(run[name] for run in runs) for name in runs[0]}


def version_milliseconds(count: int) -> float:
    """Of the whole process of `kiln --version`."""
    command = [find_kiln(), "--version"]
    return 1e3 * min(timeit.repeat(lambda: subprocess.check_output(command), number=1, repeat=count))


def main() -> None:
    cpu, kiln = importlib.import_module("cpu"), importlib.import_module("kiln")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[:INPUT=SHAPE,...]")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--starts", type=int, default=3, help="of which the best counts")
    options = parser.parse_args()
    titles = {
        "import": "Import, ms",
        "load": "Load, ms",
        "again": "Again, ms",
        "memory": "Memory, MiB",
        "idle": "Idle, ms",
    }
    print(f"`kiln --version` takes {version_milliseconds(options.starts):.0f} ms.")
    print("Each cell has kiln's figure, and then ONNX Runtime's.\n")
    print(f"| Model | Build, s | {' | '.join(titles.values())} |")
    print(f"|---{'|---:' * (1 + len(titles))}|")
    for model in options.models:
        path, _, settings = model.partition(":")
        with tempfile.TemporaryDirectory() as folder:
            engine_file, inputs_file = Path(folder, "model.kiln"), Path(folder, "inputs.npz")
            np.savez(inputs_file, **cpu.seeded_inputs(cpu.onnxruntime_session(path, 1), settings))
            began = time.perf_counter()
            kiln.build(path, device="cpu", cache=False).save(engine_file)
            build_seconds = time.perf_counter() - began
            ours = least_of_starts(options.starts, "kiln", engine_file, inputs_file, options.threads)
            theirs = least_of_starts(options.starts, "onnxruntime", path, inputs_file, options.threads)
        cells = " | ".join(f"{ours[name]:.1f} / {theirs[name]:.1f}" for name in titles)
        print(f"| {cpu.title_of(model)} | {build_seconds:.2f} | {cells} |", flush=True)


if __name__ == "__main__":
    start(*sys.argv[2:]) if sys.argv[1:2] == ["--start"] else main()
