"""Exports one workload with its inputs and its strict fp32 result: prepare.py NAME FOLDER"""

import fcntl
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from catalog import WORKLOADS
from onnx_module import OnnxWorkload
from workloads import export


def main(name: str, folder: Path) -> None:
    workload = WORKLOADS[name]
    if isinstance(workload, OnnxWorkload):
        workload.export(folder / "model.onnx")
    else:
        export(workload, folder / "model.onnx")
    model, inputs = workload.make()
    np.savez(folder / "inputs.npz", *(x.numpy() for x in inputs))
    np.savez(folder / "samples.npz", *(x.numpy() for x in workload.inputs()))

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # Whoever is timing holds this lock alone, as does a picture so large that it may fill the device.
    large = inputs[0].shape[-1] > 2048
    with open(Path(tempfile.gettempdir()) / "torch_peer.lock", "w") as lock, torch.no_grad():
        fcntl.flock(lock, fcntl.LOCK_EX if large else fcntl.LOCK_SH)
        want = model.to(device)(*(x.to(device) for x in inputs)).cpu().numpy()
        torch.cuda.empty_cache()
    np.save(folder / "draft.npy", want)
    (folder / "draft.npy").replace(folder / "want.npy")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
