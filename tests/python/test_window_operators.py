"""Convolution, pooling, padding, resizing and sampling, in their many modes and at dynamic sizes."""

from itertools import product

import numpy as np
from onnx_models import Form, both_precisions, floats, forms, noise

IMAGE = "float[n,4,h,w] x"
SIZES = [{"n": 1, "h": 7, "w": 8}, {"n": 2, "h": 10, "w": 5}, {"n": 1, "h": 6, "w": 13}]
RANKS = {1: "float[n,4,w] x", 2: IMAGE, 3: "float[n,4,5,h,w] x"}


def on_image(body, opset=21, **weights):
    return Form(IMAGE, body, SIZES, weights, opset)


def conv(op, attributes, *filter_shape):
    channels = 6
    weights = {"k": noise(*filter_shape), "b": noise(channels)}
    return Form(RANKS[len(filter_shape) - 2], f"y = {op} <{attributes}> (x, k, b)", SIZES, weights)


CONVOLUTIONS = {
    **{
        f"{op} {pad} stride {stride} taps {taps}": conv(
            op, f'auto_pad="{pad}", strides=[{stride},{stride}]', *channels, taps, 3
        )
        for (op, channels), pad, stride, taps in product(
            [("Conv", (6, 4)), ("ConvTranspose", (4, 6))],
            ["SAME_UPPER", "SAME_LOWER", "VALID"],
            [1, 2],
            [2, 3],
        )
    },
    "1-D dilated": conv("Conv", "dilations=[2], pads=[3,0]", 6, 4, 3),
    "3-D grouped": conv("Conv", "group=2, strides=[1,2,1], pads=[1,0,2,0,1,1]", 6, 2, 2, 3, 3),
    "1-D transposed": conv("ConvTranspose", "strides=[3], pads=[2,1], output_padding=[2]", 4, 6, 4),
    "transposed dilated": conv("ConvTranspose", "strides=[2,3], dilations=[2,1], group=2", 4, 3, 3, 2),
    "3-D transposed": conv("ConvTranspose", "strides=[2,1,2], output_padding=[1,0,1]", 4, 6, 2, 3, 2),
    "output shape": Form(
        "float[1,4,3,4] x",
        "y = ConvTranspose <strides=[2,2], output_shape=[6,8]> (x, k)",
        weights={"k": noise(4, 2, 3, 3)},
    ),
    "fused": on_image(
        'y = com.microsoft.FusedConv <activation="LeakyRelu", activation_params=[0.2]> (x, k)',
        k=noise(6, 4, 3, 3),
    ),
    "deformable": Form(
        "float[2,4,5,6] x, float[2,16,3,5] o, float[2,8,3,5] m",
        "y = DeformConv <offset_group=2, group=2, strides=[2,1], pads=[1,0,0,0]> (x, k, o, b, m)",
        weights={"k": noise(6, 2, 2, 2), "b": noise(6)},
    ),
    "columns to image": Form(
        "float[2,12,12] x",
        "y = Col2Im <strides=[2,1], dilations=[1,2], pads=[1,0,0,1]> (x, image, block)",
        weights={"image": [6, 7], "block": [2, 3]},
    ),
}

POOLS = {
    **{
        f"{op} {more} ceil {ceil} {window}": on_image(f"y = {op} <{more} ceil_mode={ceil}, {window}> (x)")
        for (op, more), ceil, window in product(
            [
                ("MaxPool", ""),
                ("AveragePool", ""),
                ("AveragePool", "count_include_pad=1,"),
                ("LpPool", "p=3,"),
            ],
            [0, 1],
            [
                "kernel_shape=[3,2], strides=[2,2]",
                "kernel_shape=[2,3], strides=[3,2], pads=[1,0,1,2]",
                "kernel_shape=[2,2], strides=[2,3], dilations=[2,2], pads=[1,1,0,1]",
            ],
        )
    },
    **{
        f"{op} {pad}": on_image(f'y = {op} <kernel_shape=[2,3], strides=[2,2], auto_pad="{pad}"> (x)')
        for op, pad in product(["MaxPool", "AveragePool"], ["SAME_UPPER", "SAME_LOWER", "VALID"])
    },
    **{
        f"{op} {rank}-D": Form(
            RANKS[rank],
            f"""y = {op} <kernel_shape={[3] * rank}, strides={[2] * rank},
                pads={[1] * 2 * rank}, ceil_mode=1> (x)""",
            SIZES,
        )
        for op, rank in product(["MaxPool", "AveragePool"], [1, 3])
    },
    "global": on_image("y0 = GlobalAveragePool(x) y1 = GlobalMaxPool(x) y2 = GlobalLpPool <p=3> (x)"),
}

INDEXED_POOLS = {
    **{
        f"storage order {order}": on_image(
            f"y0, y1 = MaxPool <kernel_shape=[3,2], strides=[2,1], pads=[1,1,1,0], storage_order={order}> (x)"
        )
        for order in [0, 1]
    },
    "unpool": on_image(
        "m, i = MaxPool <kernel_shape=[1,1], strides=[1,1]> (x) y = MaxUnpool <kernel_shape=[1,1]> (m, i)"
    ),
    "unpool to an odd size": on_image(
        """m, i = MaxPool <kernel_shape=[2,2], strides=[2,2]> (x) s = Shape(x)
           y = MaxUnpool <kernel_shape=[2,2], strides=[2,2]> (m, i, s)"""
    ),
}

PADS = {
    **{
        f"{mode} {pads}": on_image(f'y = Pad <mode="{mode}"> (x, p)', p=pads)
        for mode, pads in product(
            ["constant", "reflect", "edge", "wrap"], [[0, 0, 2, 1, 0, 0, 0, 3], [0, 1, -1, 2, 0, 2, 3, -1]]
        )
    },
    **{
        f"{mode} beyond the size": Form(
            "float[w] x",
            f'y = Pad <mode="{mode}"> (x, p)',
            [{"w": 1}, {"w": 3}],
            {"p": [7, 8]},
            wanted=lambda x, mode=mode: [np.pad(x, (7, 8), mode)],
        )
        for mode in ["reflect", "edge", "wrap"]
    },
    "to a multiple of 8": on_image(
        """s = Shape(x) r = Mod(s, m) d = Sub(m, r) e = Mod(d, m) p = Concat <axis=0> (none, e)
           y = Pad <mode="edge"> (x, p)""",
        m=[1, 1, 8, 8],
        none=[0, 0, 0, 0],
    ),
    "amounts as an input": Form(
        "float[3,4] x, int64[4] p",
        "y = Pad(x, p, v)",
        [{"p": [1, 0, 2, 3]}, {"p": [-1, 2, 0, -2]}],
        {"v": np.float32(2)},
    ),
    "by attributes": on_image("y = Pad <pads=[0,0,1,2,0,0,2,1], value=1.5> (x)", opset=7),
    "before a pool": on_image(
        "q = Pad(x, p) y = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (q)", p=[0, 0, 1, 0, 0, 0, 0, 2]
    ),
}

COORDINATES = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def resize(attributes, scales=None, sizes=None):
    if scales:
        return on_image(f'y = Resize <{attributes}> (x, "", s)', s=floats(1, 1, *scales))
    return on_image(f'y = Resize <{attributes}, axes=[2,3]> (x, "", "", s)', s=sizes)


RESIZES = {
    **{
        f"nearest {coordinates} {rounding} {scales}": resize(
            f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"', scales
        )
        for coordinates, rounding, scales in product(COORDINATES, ROUNDINGS, [(2, 2), (3, 4)])
    },
    **{
        f"{mode} {coordinates} {sizes}": resize(
            f'mode="{mode}", coordinate_transformation_mode="{coordinates}"', sizes=sizes
        )
        for mode, coordinates, sizes in product(
            ["nearest", "linear", "cubic"], COORDINATES, [[17, 3], [1, 11]]
        )
    },
    **{
        f"{mode} by {scales}": resize(f'mode="{mode}"', scales)
        for mode, scales in product(["nearest", "linear", "cubic"], [(0.7, 1.5), (1, 2.3)])
    },
    **{
        f"{mode} antialiased": resize(f'mode="{mode}", antialias=1, exclude_outside=1', sizes=[4, 3])
        for mode in ["linear", "cubic"]
    },
    "cubic without the outside": resize('mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5', (2, 1.5)),
    **{
        policy: resize(f'mode="linear", keep_aspect_ratio_policy="{policy}"', sizes=[9, 12])
        for policy in ["not_larger", "not_smaller"]
    },
    "3-D": Form(RANKS[3], 'y = Resize <mode="linear"> (x, "", s)', SIZES, {"s": floats(1, 1, 2, 1.5, 0.5)}),
    "1-D": Form(RANKS[1], 'y = Resize <mode="linear"> (x, "", s)', SIZES, {"s": floats(1, 1, 2.5)}),
    "cropped": on_image(
        """y = Resize <mode="linear", coordinate_transformation_mode="tf_crop_and_resize", axes=[2,3],
                       extrapolation_value=3.0> (x, r, "", s)""",
        r=floats(0.1, -0.2, 0.8, 1.3),
        s=[5, 6],
    ),
    **{
        f"opset 10 {mode}": on_image(f'y = Resize <mode="{mode}"> (x, s)', opset=10, s=floats(1, 1, 0.6, 1.5))
        for mode in ["nearest", "linear"]
    },
    **{
        f"{mode} by a fraction with aligned corners": on_image(
            f'y = Resize <mode="{mode}", coordinate_transformation_mode="align_corners"> (x, "", s)',
            opset=18,
            s=floats(1, 1, 0.5, 1.5),
        )
        for mode in ["linear", "cubic"]
    },
    "opset 7": on_image("y = Upsample <scales=[1.0,1.0,2.0,3.0]> (x)", opset=7),
    "scales from sizes": on_image(
        """s = Shape(x) f = Cast <to=1> (s) t = Mul(f, by) u = Floor(t) r = Div(u, f)
           y = Upsample <mode="linear"> (x, r)""",
        opset=9,
        by=floats(1, 1, 2, 1.5),
    ),
    "sizes as an input": Form(
        "float[1,2,3,4] x, int64[4] s",
        'y = Resize <mode="linear"> (x, "", "", s)',
        [{"s": [1, 2, 5, 7]}, {"s": [1, 2, 2, 9]}],
    ),
}

REGIONS = floats([0, 1, 4.5, 5], [2.2, 0.4, 3, 9], [-3, -2, 2, 2], [3, 3, 3, 3])
SAMPLERS = {
    **{
        f"{mode} {padding} corners {corners}": Form(
            IMAGE + ", float[n,5,6,2] g",
            f'y = GridSample <mode="{mode}", padding_mode="{padding}", align_corners={corners}> (x, g)',
            SIZES,
        )
        for mode, padding, corners in product(
            ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
        )
    },
    "3-D": Form(RANKS[3] + ", float[n,2,3,4,3] g", "y = GridSample(x, g)", SIZES),
    "opset 16": Form(
        IMAGE + ", float[n,5,6,2] g", 'y = GridSample <mode="bilinear"> (x, g)', SIZES, opset=16
    ),
    "affine grid": Form(
        IMAGE + ", float[n,2,3] t", "s = Shape(x) g = AffineGrid(t, s) y = GridSample(x, g)", SIZES
    ),
    **{
        f"regions {mode} ratio {ratio} {coordinates}": on_image(
            f"""y = RoiAlign <mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3,
                              spatial_scale=0.9, coordinate_transformation_mode="{coordinates}"> (x, r, i)""",
            r=REGIONS,
            i=[0, 0, 0, 0],
        )
        for mode, ratio, coordinates in product(["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"])
    },
    "pooled regions": on_image(
        "y = MaxRoiPool <pooled_shape=[2,3]> (x, r)", r=np.pad(REGIONS, [(0, 0), (1, 0)])
    ),
}


@both_precisions
@forms(CONVOLUTIONS)
def test_convolution(form, precision, device):
    form.check(device, precision)


@both_precisions
@forms(POOLS)
def test_pool(form, precision, device):
    form.check(device, precision)


@forms(INDEXED_POOLS)
def test_pool_indices(form, device):
    form.check(device)


@forms(PADS)
def test_pad(form, device):
    form.check(device)


@both_precisions
@forms(RESIZES)
def test_resize(form, precision, device):
    form.check(device, precision)


@both_precisions
@forms(SAMPLERS)
def test_sampler(form, precision, device):
    form.check(device, precision)
