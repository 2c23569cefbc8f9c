"""Products, norms, transforms, quantisation and the operators of ONNX Runtime's optimiser."""

from itertools import product

import ml_dtypes
import numpy as np
from onnx_models import Form, both_precisions, codes, floats, forms, noise

TOKENS = "float[n,t,8] x"
SIZES = [{"n": 2, "t": 5, "p": 3, "all": 8}, {"n": 1, "t": 1, "p": 6, "all": 7}]


def on_tokens(body, more="", runs=SIZES, opset=21, **weights):
    return Form(TOKENS + more, body, runs, weights, opset)


def einsum(equation, *shapes):
    names = "abc"[: len(shapes)]
    return Form(
        ", ".join(f"float{shape} {name}" for shape, name in zip(shapes, names, strict=True)),
        f'y = Einsum <equation="{equation}"> ({", ".join(names)})',
        SIZES,
        wanted=lambda **feeds: [np.asarray(np.einsum(equation, *feeds.values()))],
    )


NORM = {"g": noise(8) + 1, "b": noise(1, 8)[0]}
LAYERS = {
    "einsum attention": einsum("bihd,bjhd->bhij", "[n,t,2,4]", "[n,p,2,4]"),
    "einsum chain": einsum("ij,jk,kl", "[n,3]", "[3,t]", "[t,2]"),
    "einsum ellipsis": einsum("...ij,...jk->k...i", "[n,1,2,3]", "[t,3,4]"),
    "einsum trace": einsum("iij,k->", "[t,t,2]", "[3]"),
    "einsum outer": einsum("i,j->ji", "[t]", "[n]"),
    "einsum implicit order": einsum("bA", "[2,3]"),
    "vector products": on_tokens(
        "y0 = MatMul(x, g) t = Transpose <perm=[0,2,1]> (x) y1 = MatMul(g, t)", **NORM
    ),
    "gemm": Form(
        "float[8,t] x",
        "y = Gemm <transA=1, transB=1, alpha=0.5, beta=2.0> (x, k, g)",
        SIZES,
        {"k": noise(8, 8), **NORM},
    ),
    "layer norm": on_tokens("y0, y1, y2 = LayerNormalization(x, g, b)", **NORM),
    "rms norm": on_tokens("y = RMSNormalization(x, g)", opset=23, **NORM),
    "simplified norm": on_tokens("y = SimplifiedLayerNormalization <epsilon=1e-6> (x, g)", **NORM),
    "channel norms": Form(
        "float[n,8,t,3] x",
        """y0 = InstanceNormalization(x, g, b) y1 = GroupNormalization <num_groups=2> (x, g, b)
           v = Abs(g) y2 = BatchNormalization(x, g, b, b, v) y3 = LRN <size=3, alpha=0.5> (x)
           y4 = LpNormalization <axis=1, p=1> (x)""",
        SIZES,
        NORM,
    ),
    "attention with a cache": on_tokens(
        """y0, y1, y2 = Attention <q_num_heads=4, kv_num_heads=2, is_causal=1> (x, k, k, "", past, past)""",
        ", float[n,t,4] k, float[n,2,p,2] past",
        opset=23,
    ),
    "attention with a mask": on_tokens(
        "y = Attention <q_num_heads=2, kv_num_heads=2, softcap=2.0> (x, k, k, m)",
        ", float[n,p,8] k, float[t,p] m",
        opset=23,
    ),
    **{
        f"attention with queries that see nothing{cap}": Form(
            "float[1,2,3,8] x, bool[3,3] m",
            f"y = Attention <is_causal=1{cap}> (x, x, x, m)",
            [{"m": [[False, True, True]] * 3}],
            opset=23,
        )
        for cap in ["", ", softcap=2.0"]
    },
    "causal attention to a padded cache": Form(
        "float[n,2,t,8] x, float[n,1,6,8] k, int64[n] filled",
        """y = Attention <is_causal=1> (x, k, k, "", "", "", filled)""",
        [{"n": 1, "t": 1, "filled": [4]}, {"n": 3, "t": 3, "filled": [6, 3, 2]}],
        opset=24,
    ),
}

QKV = {"w": noise(8, 24), "b": noise(24)}
MASKS = {
    "keys": (", int32[n,t] m", [[1, 1, 0], [1, 0, 1]]),
    "ends": (", int32[n] m", [3, 1]),
    "ends and starts": (", int32[4] m", [3, 2, 1, 0]),
    "scores": (", int32[n,t,t] m", np.tril(np.ones((2, 3, 3)))),
}
ROTARY = {"cos": np.cos(noise(16, 2) * 4), "sin": np.sin(noise(16, 2) * 4)}


def microsoft(outputs, call, more="", runs=SIZES, **weights):
    return on_tokens(f"{outputs} = com.microsoft.{call}", more, runs, **weights)


def n_bits(bits, zero_points):
    rows, depth, blocks = 6, 40, 3
    zeros = {"packed": codes(np.uint8, rows, -(-blocks * bits // 8)), "float": noise(rows, blocks) + 8}
    return Form(
        "float[n,t,40] x",
        f"""y = com.microsoft.MatMulNBits <K={depth}, N={rows}, bits={bits}, block_size=16>
                (x, w, s, {"z" if zero_points else '""'}, "", b)""",
        SIZES,
        {"w": codes(np.uint8, rows, blocks, 2 * bits), "s": noise(rows, blocks) / 8, "b": noise(rows)}
        | ({"z": zeros[zero_points]} if zero_points else {}),
    )


def grouped_query(attributes="", operands="q, k, v"):
    """A prompt, a step, a step of entries of different lengths, and a further prompt."""
    with_room = noise(2, 2, 9, 16) * (np.arange(9)[:, None] < np.reshape([6, 2], (2, 1, 1, 1)))
    return Form(
        """float[n,t,64] q, float[n,t,32] k, float[n,t,32] v, float[n,t,128] all, float[n,2,p,16] past,
           int32[n] last, int32 total""",
        f"""y0, y1, y2 = com.microsoft.GroupQueryAttention <num_heads=4, kv_num_heads=2 {attributes}>
                ({operands}, past, past, last, total, cos, sin)""",
        [
            {"n": 2, "t": 5, "p": 0, "last": [4, 4], "total": 5},
            {"n": 2, "t": 1, "p": 6, "last": [6, 6], "total": 7},
            {"n": 2, "t": 1, "past": with_room, "last": [6, 2], "total": 7},
            {"n": 1, "t": 3, "p": 4, "last": [6], "total": 7},
        ],
        {"cos": np.cos(noise(16, 8) * 4), "sin": np.sin(noise(16, 8) * 4)},
    )


MICROSOFT = {
    "GroupQueryAttention": grouped_query(),
    "GroupQueryAttention rotated": grouped_query(", do_rotary=1, rotary_interleaved=1, softcap=3.0"),
    "GroupQueryAttention packed": grouped_query(", do_rotary=1, local_window_size=3", 'all, "", ""'),
    "Gelu": microsoft("y", "Gelu(x)"),
    "BiasGelu": microsoft("y", "BiasGelu(x, b)", **NORM),
    "FastGelu": microsoft("y", "FastGelu(x, b)", **NORM),
    "QuickGelu": microsoft("y", "QuickGelu(x)"),
    "BiasSplitGelu": Form(
        "float[1,2,8] x",
        "y = com.microsoft.BiasSplitGelu(x, b)",
        weights={"b": floats(0, 0, 0, 0, 20, 20, -20, -20)},
        wanted=lambda x: [x[..., :4] * (x[..., 4:] + 20) * floats(1, 1, 0, 0)],
    ),
    "FusedGemm": Form(
        "float[t,8] x", 'y = com.microsoft.FusedGemm <activation="Tanh"> (x, w, b)', SIZES, QKV
    ),
    **{
        f"FusedMatMul {flags}": Form(
            "float[3,3,3] x, float[3,3,3] z", f"y = com.microsoft.FusedMatMul <alpha=0.5, {flags}> (x, z)"
        )
        for flags in ["transA=1", "transB=1", "transBatchA=1", "transBatchB=1, transB=1, transA=1"]
    },
    "SkipLayerNormalization": microsoft(
        'y0, "", "", y1', "SkipLayerNormalization(x, s, g, b, g)", ", float[n,t,8] s", **NORM
    ),
    "SkipSimplifiedLayerNormalization": microsoft(
        'y0, "", "", y1',
        "SkipSimplifiedLayerNormalization <epsilon=1e-6> (x, s, g, b)",
        ", float[n,t,8] s",
        **NORM,
    ),
    **{
        f"EmbedLayerNormalization {name}": Form(
            "int32[2,3] i, int32[2,3] s, int32[2,3] m",
            f"y0, y1, y2 = com.microsoft.EmbedLayerNormalization({inputs})",
            [{"m": [[1, 1, 1], [1, 0, 0]]}],
            {"words": noise(9, 8), "places": noise(6, 8), "segments": noise(4, 8), **NORM},
        )
        for name, inputs in [
            ("bert", "i, s, words, places, segments, g, b, m"),
            ("positions", 'i, "", words, places, "", g, b, "", s'),
        ]
    },
    "Attention": microsoft("y", "Attention <num_heads=2> (x, w, b)", **QKV),
    "Attention uneven": microsoft(
        "y", "Attention <num_heads=2, qkv_hidden_sizes=[6,6,12], scale=0.3> (x, w, b)", **QKV
    ),
    "Attention cached": microsoft(
        "y0, y1",
        'Attention <num_heads=2, unidirectional=1> (x, w, b, "", past)',
        ", float[2,n,2,p,4] past",
        **QKV,
    ),
    "Attention biased": microsoft(
        "y", 'Attention <num_heads=2> (x, w, b, "", "", r)', ", float[1,2,t,t] r", **QKV
    ),
    **{
        f"Attention masking {name}": microsoft(
            "y", "Attention <num_heads=2> (x, w, b, m)", more, [{"n": 2, "t": 3, "m": mask}], **QKV
        )
        for name, (more, mask) in MASKS.items()
    },
    "MultiHeadAttention cross": microsoft(
        "y", "MultiHeadAttention <num_heads=2> (x, k, v, b)", ", float[n,p,8] k, float[n,p,8] v", **QKV
    ),
    "MultiHeadAttention split": microsoft(
        "y", "MultiHeadAttention <num_heads=2> (x, k, v, b)", ", float[n,2,p,4] k, float[n,2,p,4] v", **QKV
    ),
    "MultiHeadAttention cached": microsoft(
        "y0, y1, y2",
        'MultiHeadAttention <num_heads=2, unidirectional=1> (x, x, x, b, "", r, k, v)',
        ", float[n,2,p,4] k, float[n,2,p,4] v, float[n,1,t,all] r",
        **QKV,
    ),
    **{
        f"MultiHeadAttention masking {name}": microsoft(
            "y",
            'MultiHeadAttention <num_heads=2> (x, x, x, "", m)',
            MASKS[name][0],
            [{"n": 2, "t": 3, "m": MASKS[name][1]}],
        )
        for name in ["keys", "ends", "scores"]
    },
    "MultiHeadAttention packed": Form(
        "float[2,3,2,3,4] x",
        """y0 = com.microsoft.MultiHeadAttention <num_heads=2> (x)""",
        wanted=lambda x: [plain_attention(*np.moveaxis(x, 3, 0))],
    ),
    **{
        f"RotaryEmbedding interleaved {interleaved} {shape}": microsoft(
            "y",
            f"RotaryEmbedding <interleaved={interleaved}> (x, i, cos, sin)",
            f", int64{shape} i",
            **ROTARY,
        )
        for interleaved, shape in product([0, 1], ["[n,t]", "[1]"])
    },
    **{
        f"MatMulNBits {bits} {zeros}": n_bits(bits, zeros)
        for bits, zeros in [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, None)]
    },
}


def plain_attention(q, k, v):
    weights = np.exp(np.einsum("bihd,bjhd->bhij", q, k) / 2)
    return np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v).reshape(2, 3, 8)


def integer_product(left, right):
    a, w = codes(left, 2, 5, 70), codes(right, 70, 6)
    a_zero, w_zero = left(7), codes(right, 6)
    return Form(
        f"{left.__name__}[2,t,70] a",
        "y = MatMulInteger(a, w, az, wz)",
        [{"a": a}],
        {"w": w, "az": a_zero, "wz": w_zero},
        wanted=lambda a: [(a.astype(np.int32) - a_zero) @ (w.astype(np.int32) - w_zero)],
    )


def as_complex(x):
    return np.stack([x.real, x.imag], -1).astype(np.float32)


# Weights of 7 bits, since ONNX Runtime's sums of larger ones saturate on some processors.
SMALL_CODES = {
    "w": codes(np.int8, 8, 6) // 2,
    "s": np.abs(noise(6)) / 16,
    "z": codes(np.int8, 6) // 8,
    "b": noise(6),
}
EXACT = {
    **{
        f"{a.__name__} times {w.__name__}": integer_product(a, w)
        for a, w in product([np.uint8, np.int8], repeat=2)
    },
    "dynamic quantisation": on_tokens(
        """q, scale, zero = DynamicQuantizeLinear(x)
           y0 = com.microsoft.MatMulIntegerToFloat(q, w, scale, s, zero, z, b)
           y1 = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)""",
        **SMALL_CODES,
    ),
    **{
        f"{dtype.__name__} along an axis": on_tokens(
            "y0 = QuantizeLinear <axis=-1> (x, s, z) y1 = DequantizeLinear <axis=2> (y0, s, z)",
            s=np.abs(noise(8)) / 50,
            z=codes(dtype, 8),
        )
        for dtype in [np.int8, np.uint8, np.int16, np.uint16]
    },
    "operators on codes": Form(
        "uint8[2,3,8] a, uint8[8] c",
        """y0 = com.microsoft.QLinearAdd(a, s, z, c, r, z, r, z)
           y1 = com.microsoft.QLinearMul(a, s, z, c, s, z, r, z)
           y2 = com.microsoft.QLinearSigmoid(a, s, z, s, "")
           y3 = com.microsoft.QLinearLeakyRelu <alpha=0.3> (a, s, z, r, z)
           y4 = com.microsoft.QLinearGlobalAveragePool(a, s, z, r, z)
           y5 = com.microsoft.QLinearConcat <axis=1> (r, z, a, s, z, a, r, z)""",
        [{"a": codes(np.uint8, 2, 3, 8), "c": codes(np.uint8, 8)}],
        {"s": np.float32(0.0213), "r": np.float32(0.0371), "z": np.uint8(117)},
    ),
    "more operators on codes": Form(
        "uint8[2,3,8] a, bool[8] c",
        """y0 = com.microsoft.QLinearSoftmax <opset=13> (a, s, z, step, none)
           y1 = com.microsoft.QLinearSoftmax <opset=11, axis=1> (a, s, z, step, none)
           y2 = com.microsoft.QLinearWhere(c, a, s, z, a, r, z, r, z)
           y3 = com.microsoft.QLinearAveragePool <kernel_shape=[3], pads=[1,1]> (a, s, z, r, z)
           y4 = com.microsoft.QLinearAveragePool <kernel_shape=[2], channels_last=1> (a, s, z, r, z)""",
        [{"a": codes(np.uint8, 2, 3, 8)}],
        {"s": np.float32(0.0213), "r": np.float32(0.0371), "z": np.uint8(117)}
        | {"step": np.float32(1 / 256), "none": np.uint8(0)},
    ),
    **{
        f"embeddings of {bits} bits, {dtype.__name__}{zero}": Form(
            "int64[n,t] i",
            f"y = com.microsoft.GatherBlockQuantized <bits={bits}, block_size=16> (w, i, s{zero})",
            [{"n": 2, "t": 5}, {"i": [[-1, 0, 4]]}],
            {
                "w": codes(np.uint8, 5, 48 // packed).astype(dtype),
                "s": noise(5, 3),
                "z": codes(np.uint8, 5, -(-3 // packed)).astype(dtype),
            },
        )
        for dtype, bits, packed in [
            (np.uint8, 8, 1),
            (np.uint8, 4, 2),
            (ml_dtypes.int4, 4, 1),
            (ml_dtypes.uint4, 4, 1),
        ]
        for zero in ["", ", z"]
    },
    "quantised gemm": Form(
        "uint8[8,3] a",
        """y0 = com.microsoft.QGemm <transA=1, alpha=0.5> (a, r, az, w, s, z, c)
           y1 = com.microsoft.QGemm <transA=1> (a, r, az, w, s, z, c, r, az)""",
        [{"a": codes(np.uint8, 8, 3)}],
        SMALL_CODES | {"r": np.float32(0.7), "az": np.uint8(99), "c": np.int32([5, -900, 0, 1, 2, 300])},
    ),
    "quantised attention": on_tokens(
        """q, scale, zero = DynamicQuantizeLinear(x)
           y = com.microsoft.QAttention <num_heads=2> (q, w, b, scale, s, "", zero, z)""",
        **SMALL_CODES,
    ),
    "ties and saturation": Form(
        "float[8] x",
        "y = QuantizeLinear(x, s, z)",
        [{"x": [0.25, 0.75, -0.25, -0.75, 1.25, 99, -99, 1e30]}],
        {"s": np.float32(0.5), "z": np.int8(3)},
    ),
    "partial blocks": Form(
        "int8[3,5] x", "y = DequantizeLinear <block_size=2> (x, s)", weights={"s": noise(3, 3)}
    ),
    "quantised convolution": Form(
        "uint8[1,3,6,6] x",
        """y0 = QLinearConv <pads=[1,1,1,1]> (x, xs, xz, w, ws, wz, os, xz, b)
           y1 = ConvInteger <pads=[1,0,0,1]> (x, u, xz, xz)""",
        [{"x": codes(np.uint8, 1, 3, 6, 6)}],
        {
            "xs": np.float32(0.02),
            "xz": np.uint8(120),
            "w": codes(np.int8, 2, 3, 3, 3) // 2,
            "ws": floats(0.01, 0.03),
        }
        | {
            "wz": np.int8([0, 0]),
            "os": np.float32(0.11),
            "b": np.int32([500, -900]),
            "u": codes(np.uint8, 2, 3, 2, 2),
        },
    ),
    "integers beyond a double": Form(
        "int64[4] x",
        """y0 = Mod(x, d) y1 = Div(x, d) y2 = Abs(x) y3 = CumSum(x, axis) y4 = ArgMax(x) y5 = Max(x, d)
           y6 = ReduceSum(x)""",
        [{"x": [2**60 + 1, -(2**55) - 3, 2**60 + 2, 7]}],
        {"d": -(2**33) - 1, "axis": 0},
        wanted=lambda x: [
            x % (-(2**33) - 1),
            -np.sign(x) * (np.abs(x) // (2**33 + 1)),
            np.abs(x),
            x.cumsum(),
            np.array([2]),
            np.maximum(x, -(2**33) - 1),
            x.sum(keepdims=True),
        ],
    ),
    "determinants": Form("float[n,t,t] x", "y = Det(x)", [*SIZES, {"x": np.ones((1, 3, 3))}]),
    **{
        f"transform of {length}": Form(
            f"float[2,{length},2] x",
            "y = DFT(x)",
            SIZES,
            wanted=lambda x: [as_complex(np.fft.fft(x @ [1, 1j]))],
        )
        for length in [17, 400, 1024, "t"]
    },
    "real inverse of an odd length": Form(
        "float[1,4,2] x",
        "y = DFT <inverse=1, onesided=1> (x, length)",
        weights={"length": 7},
        wanted=lambda x: [np.fft.irfft(x @ [1, 1j], 7)[..., None].astype(np.float32)],
    ),
    "short-time transform": Form(
        "float[n,t,1] x",
        "y = STFT(x, step, w)",
        [{"n": 2, "t": 100}, {"n": 1, "t": 32}],
        {"step": 8, "w": noise(32)},
    ),
    "weighted n-grams": Form(
        "int64[2,30] x",
        """y = TfIdfVectorizer <mode="TFIDF", min_gram_length=1, max_gram_length=2, max_skip_count=2,
             pool_int64s=[1,3,0,1,2,2], ngram_counts=[0,2], ngram_indexes=[0,1,2,3],
             weights=[0.5,1.0,2.0,3.0]> (x)""",
    ),
}


@both_precisions
@forms(LAYERS)
def test_layer(form, precision, device):
    form.check(device, precision)


@both_precisions
@forms(MICROSOFT)
def test_microsoft(form, precision, device):
    form.check(device, precision)


@forms(EXACT)
def test_exact(form, device):
    form.check(device)
