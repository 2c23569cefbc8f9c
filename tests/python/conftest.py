import pytest

import kiln


@pytest.fixture
def cli(program, tmp_path, monkeypatch):
    """Runs the kiln command in a new, current folder. A single string is split into arguments."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **options):
        return program("kiln", *(arguments[0].split() if len(arguments) == 1 else arguments), **options)

    return run


@pytest.fixture
def compiled(capfd):
    """Says whether a GPU kernel has been compiled since it was last asked."""
    kiln.set_log_level("debug")
    yield lambda: "compile kernels (" in capfd.readouterr().err
    kiln.set_log_level("warning")
