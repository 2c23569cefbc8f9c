"""MiniLM, and a copy of its graph without the weight matrices, which is small enough for a bundle.

python minilm.py FILE    writes that skeleton
"""

import sys
from pathlib import Path

import numpy as np
import onnx


def download():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def matrices(model):
    return [weight for weight in model.graph.initializer if len(weight.dims) == 2 and weight.data_type == 1]


def skeleton():
    model = onnx.load(download())
    for weight in matrices(model):
        weight.ClearField("raw_data")
    return model


def with_seeded_weights(model):
    random = np.random.default_rng(0)
    for weight in matrices(model):
        weight.raw_data = (0.04 * random.standard_normal(tuple(weight.dims), np.float32)).tobytes()
    return model


if __name__ == "__main__":
    Path(sys.argv[1]).parent.mkdir(exist_ok=True)
    onnx.save(skeleton(), sys.argv[1])
