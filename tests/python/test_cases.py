"""The conversion cases in ../shared/cases, each built around a kind of fault."""

import onnx
import pytest
from onnx_models import assert_same, data_sets

import kiln

FP32_ONLY = [
    "loop_until_condition",
    "nms_variable_count",
    "nonzero_mask_select",
    "qdq_asymmetric_conv",
    "slice_negative_step",
    "topk_runtime_k",
]
ALSO_FP16 = [
    "aliased_outputs_odd_names",
    "attention_mask_float_min",
    "conv_weights_as_inputs",
    "convtranspose_output_padding",
    "empty_tensors",
    "external_data_offsets",
    "gridsample_wide_flow",
    "if_branch_shapes",
    "int64_beyond_int32",
    "io_uint8_bool_double",
    "layernorm_decomposed",
    "opset9_attributes",
    "pad_asymmetric",
    "pool_ceil_mode",
    "resize_linear_modes",
    "unsorted_stale_shapes",
]
TOLERANCES = {"fp32": {"rtol": 1e-3, "atol": 1e-4}, "fp16": {"rtol": 0, "atol": 0, "of_largest": 0.02}}


def test_every_case_is_listed(shared):
    assert {path.parent.name for path in shared.glob("cases/*/model.onnx")} == {*FP32_ONLY, *ALSO_FP16}
    assert {path.parent.name for path in shared.glob("cases/*/fp16")} == {*ALSO_FP16}


@pytest.mark.parametrize(
    ("case", "precision"),
    [(case, "fp32") for case in FP32_ONLY + ALSO_FP16] + [(case, "fp16") for case in ALSO_FP16],
)
def test_case(case, precision, device, shared):
    folder = shared / "cases" / case
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    engine = kiln.build(folder / "model.onnx", precision=precision, device=device, tf32=False)
    for inputs, wanted in data_sets(folder, model):
        got = engine.run({port.name: x for port, x in zip(engine.inputs, inputs, strict=True)})
        assert_same([got[output.name] for output in model.graph.output], wanted, **TOLERANCES[precision])
