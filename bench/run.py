"""Exports workloads, builds them with an empty cache, checks and times them, and prints a table.

Workloads are exported side by side. Each is then built and timed alone, in processes of its own with a
time limit, and its row is printed at once. The peers run last.
"""

import argparse
import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from command import find_kiln
from table import Result, header, row, table
from targets import MAIN_TARGETS, TARGETS

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
# The lock by which prepare.py and torch_peer.py take turns on the device.
DEVICE_LOCK = Path(tempfile.gettempdir()) / "torch_peer.lock"


class StepError(Exception):
    """A short reason, for the table."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "patterns",
        nargs="*",
        metavar="WORKLOAD",
        help=f"names or wildcards; by default the first twelve of:\n{list(TARGETS)}",
    )
    add("--device", default="cuda", help="cuda (the default), or cpu, which implies --fp32")
    add("--fp32", action="store_true", help="fp32 with TF32, not fp16 with fp16 inputs and outputs")
    add("--precision", default="fp16", help="or int8 or fp8, calibrated on another draw of the inputs")
    add("--no-peer", action="store_true", help="compare with the peer's recorded times only")
    add("--peer-modes", default="eager,frozen,compile", help="PyTorch's modes; max-autotune is another")
    add("--knob", action="append", default=[], metavar="NAME=VALUE", help="passed to kiln")
    add("--level", help="passed to kiln")
    add("--tactics", help="passed to kiln")
    add("--profile", action="store_true", help="write each layer's time to the logs, and print the costliest")
    add("--debug", action="store_true", help="put kiln's debug messages in the logs")
    add("--logs", type=Path, metavar="FOLDER", help="for bench.log, profile.txt and results.json")
    add(
        "--work",
        type=Path,
        metavar="FOLDER",
        default=Path(tempfile.gettempdir()) / f"kiln-bench-{os.getuid()}",
        help="where exports are kept for later runs",
    )
    add("--timeout", type=float, default=120, help="seconds for each build and each timing")
    add("--kiln", help="the command; by default that of this bundle or checkout")
    options = parser.parse_args()

    options.fp32 |= options.device == "cpu"
    options.quantized = options.precision not in ("fp16", "bf16")
    options.logs = options.logs or options.work
    options.kiln = options.kiln or find_kiln()
    options.names = []
    for pattern in options.patterns or MAIN_TARGETS:
        matches = [name for name in TARGETS if fnmatch(name, pattern)]
        if not matches:
            parser.error(f"no workload matches {pattern}; there are {', '.join(TARGETS)}")
        options.names += [name for name in matches if name not in options.names]
    return options


def relative_error(got_file: Path, want_file: Path) -> float:
    got, want = np.load(got_file), np.load(want_file).astype(np.float64)
    if got.shape != want.shape:
        raise StepError(f"shape {got.shape}, not {want.shape}")
    return float(np.sqrt(np.square(got - want).sum() / np.square(want).sum()))


def profile_lines(layers: list[dict[str, Any]]) -> list[str]:
    return [
        f"{layer['count']:4}x {layer['ms'] * 1e3:9.1f} us  floor {layer['floor_ms'] * 1e3:9.1f} us  "
        f"{layer['op']}  {layer['tactic']}  {','.join(layer['origins'])[:60]}"
        for layer in layers
    ]


def costliest(layers: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """Sums the layers that have the same tactic and size."""
    sums: dict[tuple[Any, ...], dict[str, Any]] = {}
    for layer in layers:
        key = (layer["tactic"], layer["flops"], layer["bytes"])
        total = sums.setdefault(key, layer | {"count": 0, "ms": 0, "floor_ms": 0})
        for field in ("count", "ms", "floor_ms"):
            total[field] += layer[field]
    return sorted(sums.values(), key=lambda total: -total["ms"])[:count]


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.log_lock = threading.Lock()
        self.results = {name: Result(name, quantized=options.quantized) for name in options.names}
        self.device = options.device
        for name in options.names:
            (options.work / name).mkdir(parents=True, exist_ok=True)
        options.logs.mkdir(parents=True, exist_ok=True)

    def log(self, file: str, text: str) -> None:
        with self.log_lock, open(self.options.logs / file, "a") as log:
            log.write(text + "\n")

    def step(self, name: str, what: str, command: list[Any], timeout: float, **variables: str) -> str:
        """Runs a process, logs what it wrote, and returns its standard output."""
        words = list(map(str, command))
        # Files, not pipes, which a killed process's children would hold open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
            try:
                status = subprocess.call(
                    words, stdout=out, stderr=err, timeout=timeout, env=os.environ | variables
                )
                problem = signal.Signals(-status).name if status < 0 else "failed" if status else ""
            except subprocess.TimeoutExpired:
                problem = f"took over {timeout:g} s"
            out.seek(0)
            err.seek(0)
            output, messages = out.read(), err.read()
        self.log("bench.log", f"=== {name}: {' '.join(words)}\n{messages}{problem}")
        if problem:
            print(f"{name}: {what} {problem}\n{messages[-800:]}", file=sys.stderr, flush=True)
            raise StepError(f"{what} {problem}")
        return output

    def prepare(self, name: str) -> None:
        folder = self.options.work / name
        if not all((folder / file).exists() for file in ("want.npy", "samples.npz")):
            threads = max(1, CORES // len(self.results))
            command = [sys.executable, HERE / "prepare.py", name, folder]
            self.step(name, "export", command, 1800, OMP_NUM_THREADS=str(threads))

    def measure(self, result: Result) -> None:
        options, name = self.options, result.name
        folder = options.work / name
        common = ["--device", options.device, "--json", *(f"--knob={knob}" for knob in options.knob)]
        common += [f"--{key}={value}" for key in ("level", "tactics") if (value := vars(options)[key])]
        common += ["--verbose"] * options.debug
        precision = [] if options.fp32 else ["--io-type", "fp16"]
        if options.quantized or not options.fp32:
            precision += ["--precision", options.precision]
        if options.quantized:
            precision += ["--sample-inputs", str(folder / "samples.npz")]
        build = ["build", folder / "model.onnx", "-o", folder / "model.kiln", *precision]
        bench = ["bench", folder / "model.kiln", "-i", folder / "inputs.npz", "-o", folder / "got.npy"]
        bench += ["--profile"] * options.profile

        with tempfile.TemporaryDirectory() as cache:

            def kiln(words: list[Any]) -> Any:
                # NVRTC has a cache of its own.
                variables = {"KILN_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
                command = [options.kiln, *words, *common]
                return json.loads(self.step(name, words[0], command, options.timeout, **variables))

            result.build_seconds = kiln(build)["build_seconds"]
            report = kiln(bench)
        self.device = report["device_description"]
        result.ms, result.layers = report["median_ms"], report["layers"]
        result.error = relative_error(folder / "got.npy", folder / "want.npy")
        if options.profile:
            layers = [layer | {"count": 1} for layer in report["profile"]]
            self.log("profile.txt", "\n".join([f"=== {name}", *profile_lines(layers)]))
            print("\n".join([f"{name}:", *profile_lines(costliest(layers, 6))]), flush=True)

    def offer_recorded_peer(self, result: Result) -> None:
        target = TARGETS[result.name]
        if "H100" in self.device or (self.options.no_peer and self.options.device != "cpu"):
            result.offer_peer(target.peer_fp32 if self.options.fp32 else target.peer_fp16, "recorded")
            result.goal_ms = None if self.options.fp32 else target.goal_fp16

    def time_peer(self, result: Result) -> None:
        options, name = self.options, result.name
        if options.device == "cpu":
            command = [HERE / "cpu_peer.py", options.work / name]
        else:
            command = [
                HERE / "torch_peer.py",
                name,
                *options.peer_modes.split(","),
                *["--fp32"] * options.fp32,
            ]
        try:
            output = self.step(name, "peer", [sys.executable, *command], 4 * options.timeout)
        except StepError:
            return
        self.log("bench.log", output)
        for report in (json.loads(line) for line in output.splitlines() if line.startswith("{")):
            result.offer_peer(report.get("ms"), report["mode"])

    def run_kiln(self) -> None:
        print(header(), flush=True)
        on_cpu = self.options.device == "cpu"
        with ThreadPoolExecutor(CORES) as pool:
            exports = {pool.submit(self.prepare, name): result for name, result in self.results.items()}
            # On the CPU an export would disturb the timings.
            for export in list(as_completed(exports)) if on_cpu else as_completed(exports):
                result = exports[export]
                try:
                    export.result()
                    with open(DEVICE_LOCK, "w") as lock:
                        fcntl.flock(lock, fcntl.LOCK_EX)
                        result.shared_cores = not all(other.done() for other in exports)
                        self.measure(result)
                    if on_cpu and not self.options.no_peer:
                        self.time_peer(result)
                except StepError as failure:
                    result.failure = str(failure)
                self.offer_recorded_peer(result)
                print(row(result), flush=True)
                self.save()

    def run_gpu_peers(self) -> None:
        print("\nTiming PyTorch...", flush=True)
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(self.time_peer, [result for result in self.results.values() if result.passed]))
        self.save()

    def save(self) -> None:
        results = [asdict(result) for result in self.results.values()]
        (self.options.logs / "results.json").write_text(json.dumps(results, indent=1))


def main() -> int:
    options = parse_options()
    if options.device == "cpu":
        os.environ.setdefault("OMP_NUM_THREADS", str(CORES))
    bench = Bench(options)
    bench.run_kiln()
    if options.device != "cpu" and not options.no_peer:
        bench.run_gpu_peers()
    results = list(bench.results.values())
    precision = "fp32" if options.fp32 and not options.quantized else options.precision
    print(f"\n{bench.device}, {precision}\n\n{table(results)}")
    return 0 if all(result.passed for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
