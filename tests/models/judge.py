"""Builds a model at some precision, and compares its results with ONNX Runtime's."""

import numpy as np
import onnxruntime
import pytest

import kiln

# The settings, and the most relative error of any output. "tf32" is what a user gets by default.
PRECISIONS = {
    "fp32": ({"tf32": False}, 1e-4),
    "tf32": ({}, 1e-2),
    "fp16": ({"precision": "fp16"}, 1e-2),
}


class Judge:
    def __init__(self, path, device, precision, limit=0.0):
        if (device, precision) == ("cpu", "tf32"):
            pytest.skip("the CPU has no TF32")
        settings, usual_limit = PRECISIONS[precision]
        self.limit = max(limit, usual_limit)
        knobs = {"emulate-narrow": 1} if device == "cpu" and precision == "fp16" else {}
        self.engine = kiln.build(path, device=device, level=0, knobs=knobs, **settings)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 2
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def reference(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        taken = {port.name: inputs[port.name] for port in self.session.get_inputs()}
        return dict(zip(names, self.session.run(None, taken), strict=True))

    def run(self, inputs, reference_inputs=None):
        """Checks every output, and gives kiln's and the reference's."""
        got = self.engine.run({port.name: inputs[port.name] for port in self.engine.inputs})
        wanted = self.reference(reference_inputs or inputs)
        errors = {}
        for name, value in wanted.items():
            assert (got[name].dtype, got[name].shape) == (value.dtype, value.shape), name
            exact = value.astype(np.float64)
            errors[name] = np.linalg.norm(got[name] - exact) / (np.linalg.norm(exact) or 1)
        print(f"relative error {np.max(list(errors.values())):.1e}")
        assert {name: error for name, error in errors.items() if not error <= self.limit} == {}
        return got, wanted


def top_answers(scores):
    """The best class of each picture, or the best token at the start of each text."""
    return scores.reshape(len(scores), -1, scores.shape[-1])[:, 0].argmax(-1).tolist()
