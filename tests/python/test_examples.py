"""The C and C++ programs, which need a model or a file to work on."""

from small_models import AFFINE, save

import kiln


def test_the_cpp_example(program, tmp_path):
    assert program("example_by_hand", tmp_path / "m.kiln").stdout.startswith("y = 3 0 0 1 on ")


def test_the_c_example(program, tmp_path):
    model = save(AFFINE, tmp_path / "m.onnx")
    assert program("example_run_model", model, 1, 2, 3).stdout == "output = 1 4 9\ntotal = 6\n"
    assert "1x2" in program("example_run_model", model, 1, 2, status=1).stderr


def test_the_c_interface(program, device, tmp_path):
    result = program("c_program", save(AFFINE, tmp_path / "m.onnx"), device, tmp_path / "m.kiln")
    assert result.stdout == f"kiln {kiln.__version__}\n"
