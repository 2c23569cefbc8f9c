"""Compares the rates of `kiln video` and the VapourSynth plugin with the bare engine's, on one model.

    video.py compact-1080p.onnx                                in fp16 on a GPU, at 1920x1080
    video.py model.onnx --device cpu --size 640x360            in fp32

Both fronts take frames of seeded noise from host memory, and return their results there. The command reads
and writes 4:2:0 y4m through pipes, and the plugin gets an RGBH or RGBS clip. The bare engine's input and
output stay on the device. Each round of each row has a process of its own, and the best round counts. Rates
leave out the start. Device memory is all that nvidia-smi reports as used, so the GPU must be otherwise idle.
"""

import argparse
import contextlib
import fcntl
import io
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import vapoursynth as vs

import kiln

KILN = str(Path(kiln.__file__).parents[2] / "bin/kiln")
FRAME_MARK = b"FRAME\n"
PIPE_BYTES = 1 << 20
BARE, COMMAND, PLUGIN = "The bare engine", "`kiln video`", "`core.kiln.Model`"


@dataclass
class Measurement:
    fps: float
    device_mib: int


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.model: str = options.model
        self.device: str = options.device
        self.seconds: float = options.seconds
        self.width, self.height = map(int, options.size.split("x"))
        self.on_gpu = self.device != "cpu"
        random = np.random.default_rng(0)
        self.rgb = random.random((3, self.height, self.width)).astype("float16" if self.on_gpu else "float32")
        self.yuv = random.integers(16, 236, yuv420_bytes(self.width, self.height), np.uint8)
        self.clock = processor_seconds if options.cpu_time else time.perf_counter

    def used_mib(self) -> int:
        if not self.on_gpu:
            return 0
        number = self.device.partition(":")[2] or "0"
        query = ["nvidia-smi", f"--id={number}", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return int(subprocess.check_output(query))

    def measure(self, frames: Generator[None]) -> Measurement:
        """`frames` does the work, and yields after each frame."""
        with contextlib.closing(frames):
            next(frames)
            for seconds in (self.seconds / 4, self.seconds):  # the first stretch drains what was made ahead
                begun, count = self.clock(), 0
                while (elapsed := self.clock() - begun) < seconds:
                    next(frames)
                    count += 1
            return Measurement(count / elapsed, self.used_mib())

    def command(self) -> Generator[None]:
        words = [KILN, "video", "-", "-m", self.model, "-o", "-", "--device", self.device, "--quiet"]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
            assert process.stdin
            assert isinstance(process.stdout, io.FileIO)
            threading.Thread(target=self.feed, args=[process.stdin], daemon=True).start()
            try:
                yield from read_y4m(process.stdout)
            finally:
                process.kill()

    def feed(self, pipe: io.FileIO) -> None:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        frame = FRAME_MARK + self.yuv.tobytes()
        with contextlib.suppress(OSError, ValueError):  # the pipe closes when the round ends
            pipe.write(f"YUV4MPEG2 W{self.width} H{self.height} F24:1 C420mpeg2\n".encode())
            while True:
                pipe.write(frame)

    def plugin(self) -> Generator[None]:
        core = vs.core
        if not hasattr(core, "kiln"):  # unless it is installed
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run([KILN, "vapoursynth", folder], check=True, stdout=subprocess.DEVNULL)
                core.std.LoadPlugin(f"{folder}/libvskiln.so")
        blank = core.std.BlankClip(None, self.width, self.height, vs.RGBH if self.on_gpu else vs.RGBS, 1)
        picture = blank.get_frame(0).copy()
        for index, plane in enumerate(self.rgb):
            np.asarray(picture[index])[:] = plane
        source = core.std.ModifyFrame(blank, blank, lambda n, f: picture).std.Loop()
        result = core.kiln.Model(source, self.model, device=self.device)
        # On the CPU a round has few frames, so many requests at once would blur its count.
        for _ in result.frames(prefetch=None if self.on_gpu else 2, close=True):
            yield

    def bare(self) -> Measurement:
        network = kiln.Network(self.model)
        inputs = {network.inputs[0].name: self.rgb[None]}
        shapes = {name: value.shape for name, value in inputs.items()}
        precision = "fp16" if self.on_gpu else "fp32"
        engine = kiln.build(
            network, device=self.device, shapes=shapes, precision=precision, io_type=precision
        )
        context = engine.context()
        if not self.on_gpu:
            return self.measure(runs_in_place(context, inputs))
        count = round(self.seconds / min(context.time(inputs, 3))) + 1
        context.time(inputs, count // 4)
        return Measurement(1 / statistics.mean(context.time(inputs, count)), self.used_mib())


def runs_in_place(context: kiln.Context, inputs: dict[str, np.ndarray]) -> Generator[None]:
    outputs = context.run(inputs)
    while True:
        context.run(inputs, outputs)
        yield


def processor_seconds() -> float:
    """Of this process and its children."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def yuv420_bytes(width: int, height: int) -> int:
    return width * height + 2 * ((width + 1) // 2) * ((height + 1) // 2)


def read_y4m(pipe: io.FileIO) -> Generator[None]:
    """Reads every byte, and yields after each frame."""
    fields = {field[:1]: field[1:] for field in pipe.readline().split()}
    if not fields:
        raise SystemExit("kiln video failed")
    frame_bytes = len(FRAME_MARK) + yuv420_bytes(int(fields[b"W"]), int(fields[b"H"]))
    buffer = memoryview(bytearray(PIPE_BYTES))
    while True:
        left = frame_bytes
        while left:
            if not (count := pipe.readinto(buffer[:left])):
                raise SystemExit("kiln video stopped")
            left -= count
        yield


def measure_row(options: argparse.Namespace, row: str) -> Measurement:
    bench = Bench(options)
    if row == BARE:
        return bench.bare()
    return bench.measure(bench.command() if row == COMMAND else bench.plugin())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="an ONNX file that takes RGB")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="1920x1080", metavar="WxH")
    parser.add_argument("--seconds", type=float, default=3, help="for each row and round")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; implies one thread")
    options = parser.parse_args()
    if options.cpu_time:
        os.environ["OMP_NUM_THREADS"] = "1"

    rounds: dict[str, list[Measurement]] = {BARE: [], COMMAND: [], PLUGIN: []}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for row in [*rounds] * options.rounds:
            rounds[row].append(pool.submit(measure_row, options, row).result())
            print(f"{row}: {rounds[row][-1].fps:.2f} fps", file=sys.stderr)
    best = {row: max(results, key=lambda result: result.fps) for row, results in rounds.items()}
    print("| Through | Frames a second | Of the bare engine | Device memory, MiB |\n|---|---|---|---|")
    for row, result in best.items():
        print(f"| {row} | {result.fps:.1f} | {result.fps / best[BARE].fps:.1%} | {result.device_mib or ''} |")


if __name__ == "__main__":
    main()
