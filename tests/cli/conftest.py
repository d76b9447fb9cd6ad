import csv
import io
from types import SimpleNamespace

import pytest

from cykrr.cli import main


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed; `cli.error` runs one that must fail with one line."""

    def run(command, *more):
        status = main([*command.split(), *more])
        out, err = capsys.readouterr()
        assert status == 0, err
        return SimpleNamespace(out=out, err=err, rows=list(csv.reader(io.StringIO(out))))

    def error(command, *more):
        assert main([*command.split(), *more]) == 1
        (message,) = capsys.readouterr().err.splitlines()
        return message

    run.error = error
    return run
