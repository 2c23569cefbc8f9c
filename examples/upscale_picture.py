"""Draws a small picture and enlarges it with `kiln video`: upscale_picture.py MODEL.onnx RESULT.png

The result has the picture with its pixels repeated on the left, and the model's output on the right.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw


def drawing() -> Image.Image:
    picture = Image.new("RGB", (768, 576), "#cfe6f5")
    pen = ImageDraw.Draw(picture)
    pen.rectangle((-20, 470, 790, 600), "#8fbf6a", "#2b2118", 9)
    pen.rectangle((335, 60, 435, 200), "#a8502f", "#2b2118", 9)
    pen.chord((144, 150, 624, 830), 180, 360, "#c96a3e", "#2b2118", 9)
    pen.chord((294, 320, 474, 660), 180, 360, "#3a2318", "#2b2118", 9)
    pen.polygon([(335, 480), (355, 400), (378, 440), (398, 370), (435, 480)], "#ffc83d")
    pen.text((510, 40), "kiln", "#2b2118", font_size=130)
    return picture.resize((96, 72), Image.Resampling.LANCZOS)


def main(model: str, result: str) -> None:
    small = drawing()
    with tempfile.TemporaryDirectory() as folder:
        small.save(Path(folder) / "1.png")
        subprocess.run(["kiln", "video", folder, "-m", model, "-o", f"{folder}/large/"], check=True)
        large = Image.open(Path(folder) / "large/00000001.png").convert("RGB")
    both = Image.new("RGB", (2 * large.width, large.height))
    both.paste(small.resize(large.size, Image.Resampling.NEAREST))
    both.paste(large, (large.width, 0))
    both.save(result, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
