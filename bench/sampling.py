"""Times Resize and GridSample in fp16, and prints the memory traffic that they sustain.

Other options are passed to `kiln bench`.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from command import find_kiln

# A mode, its coordinates, and a scale.
RESIZES = [
    ("linear", "half_pixel", 2),
    ("linear", "half_pixel", 0.5),
    ("linear", "align_corners", 2),
    ("cubic", "half_pixel", 2),
]
# The larger of input and result, and whether it has channels last. None fits an L2 cache.
PICTURES = [((2, 3, 2160, 3840), False), ((1, 32, 1080, 1920), False), ((1, 32, 1080, 1920), True)]


@dataclass
class Case:
    name: str
    node: str
    source: tuple[int, ...]
    result: tuple[int, ...]
    grid: np.ndarray | None = None

    def bytes_moved(self) -> int:
        pictures = 2 * int(np.prod(self.source) + np.prod(self.result))
        return pictures + (0 if self.grid is None else self.grid.nbytes)


def wavy_grid(images: int, height: int, width: int) -> np.ndarray:
    """Moves each pixel by up to eight, as optical flow does."""
    y, x = np.mgrid[:height, :width].astype(np.float32)
    moved = [(x + 8 * np.sin(y / 50)) / (width - 1), (y + 8 * np.cos(x / 50)) / (height - 1)]
    return np.stack([np.stack(moved, -1) * 2 - 1] * images)


def cases(large: tuple[int, ...]) -> Iterator[Case]:
    images, channels, height, width = large
    small = (images, channels, height // 2, width // 2)
    for mode, coordinates, scale in RESIZES:
        settings = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
        node = f"""scales = Constant <value = float[4] {{1, 1, {scale}, {scale}}}> ()
                   y = Resize <{settings}> (x, , scales)"""
        yield Case(
            f"Resize {scale}x, {mode}, {coordinates}",
            node,
            *((small, large) if scale > 1 else (large, small)),
        )
    node = 'y = GridSample <padding_mode = "border", align_corners = 1> (x, grid)'
    yield Case("GridSample", node, large, large, wavy_grid(images, height, width))


def model_of(case: Case, channels_last: bool) -> onnx.ModelProto:
    to_stored, to_planes = ([0, 2, 3, 1], [0, 3, 1, 2]) if channels_last else ([0, 1, 2, 3],) * 2
    source, result = ([shape[axis] for axis in to_stored] for shape in (case.source, case.result))
    grid = "" if case.grid is None else f", float{list(case.grid.shape)} grid"
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        sampling (float16{source} picture{grid}) => (float16{result} result) {{
            x = Transpose <perm = {to_planes}> (picture)
            {case.node}
            result = Transpose <perm = {to_stored}> (y)
        }}""")


def main(folder: Path, options: list[str]) -> None:
    print("| Operator | Larger picture | ms | TB/s |\n|---|---|---:|---:|")
    for shape, channels_last in PICTURES:
        picture = "x".join(map(str, shape)) + (", channels last" if channels_last else "")
        for case in cases(shape):
            onnx.save(model_of(case, channels_last), folder / "model.onnx")
            command = [find_kiln(), "bench", str(folder / "model.onnx"), "--json", "--quiet", *options]
            if case.grid is not None:
                np.save(folder / "grid.npy", case.grid)
                command += ["--input", f"grid={folder / 'grid.npy'}"]
            ms = json.loads(subprocess.check_output(command))["median_ms"]
            print(f"| {case.name} | {picture} | {ms:.3f} | {case.bytes_moved() / ms / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
