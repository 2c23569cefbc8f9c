"""Times a prepared workload under ONNX Runtime on the CPU, and prints a JSON line: cpu_peer.py FOLDER"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

# ONNX Runtime reports to its maker otherwise.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime


def main(folder: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    inputs = dict(zip(names, np.load(folder / "inputs.npz").values(), strict=True))

    def median_ms() -> float:
        times: list[float] = []
        while len(times) < 7 or sum(times) < 0.25:
            start = time.perf_counter()
            session.run(None, inputs)
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e3

    print(json.dumps({"mode": "onnxruntime", "ms": min(median_ms() for _ in range(3))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
