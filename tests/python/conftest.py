import pytest


@pytest.fixture
def cli(program, tmp_path, monkeypatch):
    """Runs the kiln command in a new, current folder. A single string is split into arguments."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **options):
        return program("kiln", *(arguments[0].split() if len(arguments) == 1 else arguments), **options)

    return run
