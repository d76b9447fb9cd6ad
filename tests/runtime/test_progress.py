import io
import sys
from types import SimpleNamespace

import pytest
from reference import sample

from cykrr import KRRModel
from cykrr._runtime.progress import with_bar


@pytest.mark.parametrize(
    ("progress", "terminal", "slow", "shown"),
    [
        (True, False, False, True),
        (False, True, True, False),
        ("auto", True, True, True),
        ("auto", True, False, False),
        ("auto", False, True, False),
    ],
)
def test_when_the_bar_shows(progress, terminal, slow, shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr("cykrr._runtime.run.QUIET_SECONDS", 0 if slow else 1e9)
    KRRModel(solver="cholesky", progress=progress).fit(*sample(800))
    printed = capsys.readouterr()
    assert (printed.out, "Cholesky" in printed.err) == ("", shown)


@pytest.mark.parametrize("progress", ["auto", True])
@pytest.mark.parametrize("state", ["closed", "none", "minimal"])
def test_a_fit_needs_no_standard_error(state, progress, monkeypatch):
    closed, written = io.TextIOWrapper(io.BytesIO()), []
    closed.close()
    minimal = SimpleNamespace(write=written.append, flush=lambda: None)
    monkeypatch.setattr(sys, "stderr", {"closed": closed, "none": None, "minimal": minimal}[state])
    monkeypatch.setattr("cykrr._runtime.run.QUIET_SECONDS", 0)
    KRRModel(solver="cholesky", progress=progress).fit(*sample(800))
    assert bool(written) == (state == "minimal" and progress is True)


def test_only_the_outermost_loop_has_a_bar(capsys):
    KRRModel(alpha=[1, 2], solver="cholesky", progress=True).fit(*sample(800, targets=2))
    printed = capsys.readouterr().err
    assert "alphas" in printed
    assert "Cholesky" not in printed


@pytest.mark.parametrize("quiet_items", [0, 2, 5])
def test_a_bar_that_starts_late_loses_no_item(quiet_items, monkeypatch):
    ticks = iter(range(9))
    monkeypatch.setattr("cykrr._runtime.progress.time", SimpleNamespace(monotonic=ticks.__next__))
    assert list(with_bar(range(5), "items", quiet_items, 5)) == [0, 1, 2, 3, 4]


def test_iterations_are_counted_without_a_forecast(capsys):
    KRRModel(solver="mixed_cg", progress=True).fit(*sample(300))
    assert "conjugate gradients: 0it" in capsys.readouterr().err
