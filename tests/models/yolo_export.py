"""Has Ultralytics export an untrained YOLO and predict with it: yolo_export.py MODEL [half] [dynamic]"""

import sys

import numpy as np
import torch
from ultralytics import YOLO, settings

import kiln

SIZE = 320
half, dynamic = "half" in sys.argv, "dynamic" in sys.argv
settings.update(sync=False)
torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)
random = np.random.default_rng(0)


def pictures(count, height, width):
    blocks = random.integers(0, 256, (count, height // 16, width // 16, 3), np.uint8)
    return list(blocks.repeat(16, 1).repeat(16, 2))


def save_untrained(path):
    """With the statistics of real activations; otherwise the outputs would hardly depend on the picture."""
    yolo = YOLO(f"{sys.argv[1]}.yaml")
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            # A trained network damps a rounding error. One with the usual random start amplifies it.
            torch.nn.init.constant_(module.weight, 0.25)
            torch.nn.init.normal_(module.bias, 0, 0.25)
    with torch.no_grad():
        yolo.model.train()(torch.tensor(np.stack(pictures(2, SIZE, SIZE))).permute(0, 3, 1, 2) / 255)
    yolo.save(path)


class Recorded:
    """Predicts, and keeps what the network gave before suppression."""

    def __init__(self, path):
        self.yolo = YOLO(path, task="detect")
        self.predict(pictures(2, SIZE, SIZE))
        self.yolo.predictor.model.register_forward_hook(self.record)

    def record(self, _module, _inputs, output):
        self.raw = (output[0] if isinstance(output, list | tuple) else output).float().cpu().numpy().copy()

    def predict(self, batch):
        options = {"imgsz": batch[0].shape[:2], "conf": 1e-5, "max_det": 20, "device": 0, "verbose": False}
        return self.yolo.predict(batch, **options)


save_untrained("yolo.pt")
options = {"imgsz": SIZE, "batch": 2, "simplify": False, "device": 0}
engine = Recorded(YOLO("yolo.pt").export(format="engine", half=half, dynamic=dynamic, **options))
assert dynamic or engine.yolo.predictor.model.backend.graph, "Ultralytics could not capture the run"
reference = Recorded("yolo.pt")
limit = 1e-2 if half else 2e-3  # the fp32 engine may use TF32

shapes = [(2, SIZE, SIZE), (2, SIZE, SIZE)] + ([(1, 192, 256), (2, 416, 352)] if dynamic else [])
earlier = None
for shape in shapes:
    batch = pictures(*shape)
    got, want = engine.predict(batch), reference.predict(batch)
    errors = [kiln.loss(engine.raw[:, part], reference.raw[:, part]) for part in (slice(4), slice(4, None))]
    print(f"{shape}: relative error of boxes {errors[0]:.1e}, and of scores {errors[1]:.1e}")
    assert max(errors) < limit
    for found, expected in zip(got, want, strict=True):
        assert len(found.boxes) == len(expected.boxes) > 0
        torch.testing.assert_close(found.boxes.conf.float(), expected.boxes.conf, rtol=5 * limit, atol=0)
    if earlier is not None and earlier.shape == reference.raw.shape:
        apart = kiln.loss(earlier[:, 4:], reference.raw[:, 4:])
        print(f"the scores of other pictures differ by {apart:.1e}")
        assert apart > 3 * limit, "stale outputs would pass"
    earlier = reference.raw
