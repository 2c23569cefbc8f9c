"""Compares torch.compile's kiln back end with PyTorch itself: torch_compile.py DEVICE"""

import sys

import torch

import kiln
import kiln.torch_backend

device = sys.argv[1]
torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False
layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.GELU(), torch.nn.AdaptiveAvgPool2d(1)
model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(8, 4)).to(device).eval()
builds = []
options = {"tf32": False, "progress": lambda phase, done, total: builds.append((phase, done) == ("build", 1))}
compiled = torch.compile(model, backend="kiln", options=options)


def compare(batch, expected_builds):
    x = torch.randn(batch, 3, 12, 12, device=device)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), model(x))
    assert sum(builds) == expected_builds


compare(2, 1)
compare(2, 1)
compare(5, 2)
with torch.no_grad():
    model[0].weight.mul_(2)
compare(5, 3)
try:
    compiled(torch.randn(5, 3, 12, 12, device=device))
except kiln.Error as error:
    print(error)
