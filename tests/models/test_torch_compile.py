import os
import subprocess
import sys
from pathlib import Path

import kiln


def test_torch_compile_follows_new_shapes_and_weights_and_refuses_gradients(device):
    python = os.environ.get("KILN_TORCH_PYTHON", sys.executable)
    environment = os.environ | {"PYTHONPATH": str(Path(kiln.__file__).parents[1])}
    command = [python, Path(__file__).with_name("torch_compile.py"), device]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "no gradients" in result.stdout
