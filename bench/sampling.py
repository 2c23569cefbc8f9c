"""Times Resize and GridSample in fp16 on a GPU, and prints the memory traffic that they sustain.

It stops if a result is more than 0.5% from PyTorch's in fp32.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

import kiln
from graph_timer import median_ms

ERROR_LIMIT = 5e-3
# The larger of input and result, and whether it has channels last. None fits an L2 cache.
PICTURES = [((2, 3, 2160, 3840), False), ((1, 32, 1080, 1920), False), ((1, 32, 1080, 1920), True)]

Size = tuple[int, ...]


def wavy_grid(images: int, height: int, width: int) -> torch.Tensor:
    """Moves each pixel by up to eight, as optical flow does."""
    y, x = np.mgrid[:height, :width].astype(np.float32)
    moved = [(x + 8 * np.sin(y / 50)) / (width - 1), (y + 8 * np.cos(x / 50)) / (height - 1)]
    return torch.from_numpy(np.stack([np.stack(moved, -1) * 2 - 1] * images)).cuda()


def terabytes_a_second(
    operator: Callable[..., kiln.Value], inputs: list[torch.Tensor], want: torch.Tensor, channels_last: bool
) -> float:
    """The first input is the picture, in planes."""
    to_stored, to_planes = ([0, 2, 3, 1], [0, 3, 1, 2]) if channels_last else ([0, 1, 2, 3],) * 2
    arrays = {f"x{i}": x if i else x.permute(to_stored).contiguous() for i, x in enumerate(inputs)}
    network = kiln.Network()
    picture, *others = (
        network.add_input(name, np.float16 if x.dtype == torch.float16 else np.float32, list(x.shape))
        for name, x in arrays.items()
    )
    result = operator(network, network.add("Transpose", picture, perm=to_planes), *others)
    network.mark_output(network.add("Transpose", result, perm=to_stored))
    engine = kiln.build(network, device="cuda")

    got = torch.empty(want.permute(to_stored).shape, dtype=torch.float16, device="cuda")
    context, outputs = engine.context(), {engine.outputs[0].name: got}
    ms = median_ms(lambda: context.enqueue(arrays, outputs, torch.cuda.current_stream().cuda_stream))
    error = float((got.permute(to_planes) - want).norm() / want.norm())
    if not error <= ERROR_LIMIT:
        raise SystemExit(f"the result is {error:.2%} from PyTorch's")
    return float(sum(x.nbytes for x in [*inputs, got]) / ms / 1e9)


def resize(mode: str, coordinates: str, scale: float, large: Size, channels_last: bool) -> float:
    def operator(network: kiln.Network, x: kiln.Value) -> kiln.Value:
        scales = network.add_weight("scales", np.array([1, 1, scale, scale], np.float32))
        return network.add("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=coordinates)

    size = large if scale < 1 else (*large[:2], int(large[2] / scale), int(large[3] / scale))
    x = torch.randn(size, dtype=torch.float16, device="cuda")
    want = F.interpolate(x.float(), None, scale, f"bi{mode}", coordinates == "align_corners")
    return terabytes_a_second(operator, [x], want, channels_last)


def grid_sample(size: Size, channels_last: bool) -> float:
    def operator(network: kiln.Network, x: kiln.Value, grid: kiln.Value) -> kiln.Value:
        return network.add("GridSample", x, grid, padding_mode="border", align_corners=1)

    x, grid = torch.randn(size, dtype=torch.float16, device="cuda"), wavy_grid(size[0], *size[2:])
    want = F.grid_sample(x.float(), grid, padding_mode="border", align_corners=True)
    return terabytes_a_second(operator, [x, grid], want, channels_last)


CASES: dict[str, Callable[[Size, bool], float]] = {
    "Resize 2x, linear, `half_pixel`": partial(resize, "linear", "half_pixel", 2),
    "Resize 0.5x, linear, `half_pixel`": partial(resize, "linear", "half_pixel", 0.5),
    "Resize 2x, linear, `align_corners`": partial(resize, "linear", "align_corners", 2),
    "Resize 2x, cubic": partial(resize, "cubic", "half_pixel", 2),
    "GridSample on a smooth grid": grid_sample,
}


def main() -> None:
    titles = ["x".join(map(str, size)) + ", channels last" * last for size, last in PICTURES]
    print(f"| Operator | {' | '.join(titles)} |\n|---{'|---:' * len(titles)}|")
    for name, case in CASES.items():
        print(f"| {name} | {' | '.join(f'{case(*picture):.2f}' for picture in PICTURES)} |", flush=True)


if __name__ == "__main__":
    main()
