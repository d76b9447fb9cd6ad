"""The benchmark harness's logic. No assertion here depends on how fast anything runs."""

import os
import re
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT)
    from benchmarks import chart, data, tables
    from benchmarks.__main__ import select
    from benchmarks.adapters.lapack import Script
    from benchmarks.meter import CutOffError, Meter
    from benchmarks.results import Results
    from benchmarks.runner import BLAS_OVERRIDES, Runner, differences
    from benchmarks.spec import Contestant, Suite
    from benchmarks.suites import CYKRR, SCRIPT, SKLEARN, SUITES, generated

SMALL, LARGE = generated(30, headline="Fit {rows} rows"), generated(3_000)
SUITE = Suite("s", [CYKRR], [SKLEARN, SCRIPT], [SMALL, LARGE], ["share of GEMM rate"], summary=True)


def fit(seconds, **measures):
    return {"seconds": {"fit": seconds}, **measures}


@pytest.fixture
def results():
    small = {CYKRR.label: fit(1e-3, difference=2e-9), SKLEARN.label: fit(8e-3)}
    large = {CYKRR.label: fit(2.0), SKLEARN.label: fit(1.0), SCRIPT.label: {"failure": "crashed"}}
    results = Results()
    results.record(SUITE.key(SMALL), small, "A machine", 18e9)
    results.record(SUITE.key(LARGE), large, "A machine", 18e9)
    return results


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    for name in BLAS_OVERRIDES:
        monkeypatch.setenv(name, "512")
    with closing(Runner(None, repeat=False, timeout=60)) as runner:
        yield runner


def test_table_shows_ratios_losses_and_failures(results):
    assert tables.table(SUITE, results).splitlines()[2:] == [
        "| n = 30 | fit | 1 ms | 8 ms (8×) |  | 2e-09 |",
        "|  | share of GEMM rate |  | 0% |  |  |",
        "| n = 3,000 | fit | 2 s | 1 s (**0.50×**) | crashed |  |",
        "|  | share of GEMM rate |  | 50% |  |  |",
        "| Geometric mean | fit |  | 2× |  |  |",
        "| Lowest | fit |  | **0.50×** |  |  |",
    ]


def test_a_new_run_replaces_its_row_whole_and_keeps_the_others(results, tmp_path):
    path = tmp_path / "results.json"
    results.write(path)
    again = Results.read(path)
    again.record(SUITE.key(SMALL), {CYKRR.label: fit(5.0)}, "Another machine", 1e9)
    assert again.rows[SUITE.key(SMALL)]["outcomes"] == {CYKRR.label: fit(5.0)}
    assert again.rows[SUITE.key(LARGE)] == results.rows[SUITE.key(LARGE)]
    assert re.findall(r"A\w* machine", tables.machines(again)) == ["Another machine", "A machine"]


def test_page_is_rewritten_only_between_its_markers(results):
    text = tables.page("Above\n<!-- begin s -->\nstale\n<!-- end -->\nBelow", [SUITE], results)
    table = tables.table(SUITE, results)
    assert text == f"Above\n<!-- begin s -->\n\n{table}\n\n<!-- end -->\nBelow"


def test_docs_have_a_place_for_every_suite_and_row_names_are_distinct():
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    marked = sorted(match[2] for match in tables.MARKED.finditer(page))
    assert marked == sorted(["machine", *(suite.name for suite in SUITES)])
    keys = [suite.key(case) for suite in SUITES for case in suite.cases]
    assert len(set(keys)) == len(keys)


def test_chart_takes_the_headline_rows(results):
    assert list(chart.headlines([SUITE], results)) == [
        ("Fit 30 rows", {"cykrr": 1e-3, "sklearn": 8e-3})
    ]


def test_rows_are_selected_by_pattern_and_by_the_data_at_hand(tmp_path):
    def sources(pattern, folder):
        return {
            c.source for suite in select(SUITES, re.compile(pattern), folder) for c in suite.cases
        }

    (tmp_path / "pol.npz").touch()
    assert sources("", None) == {None}
    assert sources("^public/", tmp_path) == {"pol"}


def test_public_data_is_standardised_and_split(tmp_path):
    y = np.arange(50.0)
    np.savez(tmp_path / "set.npz", X=np.column_stack([3 * y, np.full(50, 0.1)]), y=y)
    loaded = data.load(replace(SMALL, source="set", test_rows=20), tmp_path)
    assert not set(loaded.y) & set(loaded.y_test)
    np.testing.assert_allclose(loaded.X, np.column_stack([loaded.y, np.zeros(30)]), atol=1e-14)
    assert np.std([*loaded.y, *loaded.y_test]) == pytest.approx(1)


@pytest.mark.parametrize("pivoting", [False, True])
def test_lapack_script_matches_the_formula(pivoting):
    rows = data.load(generated(500), None)  # more than one block
    coef = np.linalg.solve(data.rbf(rows.X, rows.X, 0.1) + 0.01 * np.eye(500), rows.y)
    predicted = Script("rbf", 0.1, 0.01, pivoting).fit(rows.X, rows.y).predict(rows.X_test)
    np.testing.assert_allclose(predicted, data.rbf(rows.X_test, rows.X, 0.1) @ coef, atol=1e-10)


def test_reference_is_the_first_peer_that_answered():
    answers = {"ours": [1.0, 2.5], "second": [1.0, 2.0], "third": [0.0, 2.0]}
    assert differences(answers, ["first", "second", "third"]) == {"ours": 0.5, "third": 1.0}
    assert differences({"ours": [1.0]}, ["first"]) == {}


def test_meter_cuts_off_endless_work():
    def endless():
        while True:
            time.sleep(0.001)

    with pytest.raises(CutOffError, match=r"over 0\.01 s"):
        Meter(limit=0.01).time("fit", endless)


def test_failures_are_reported_and_the_rest_still_run(runner):
    lu = Contestant("LU", "lapack:Script", {"pivoting": True})
    absent = Contestant("absent", "absent:model")
    singular = Contestant("singular", "lapack:Script", {"alpha": -1})
    outcomes = runner.run(Suite("s", [SCRIPT], [absent, singular, lu], []), SMALL)
    assert outcomes["absent"]["failure"].endswith("absent is not installed")
    assert outcomes["singular"] == {"failure": "raised LinAlgError"}
    assert outcomes[SCRIPT.label]["difference"] < 1e-12
    assert runner.call("lapack", {}, os.getenv, "OPENBLAS_CORETYPE") is None


@pytest.mark.parametrize(
    ("task", "timeout", "failure"),
    [
        (lambda *_: os._exit(1), 60, "crashed"),
        (lambda *_: time.sleep(60), 0.1, "timed out at 0.1 s"),
    ],
)
def test_a_lost_process_is_reported_and_replaced(runner, task, timeout, failure):
    suite = Suite("s", [SCRIPT], [], [])
    runner.timeout = timeout
    assert runner.run(suite, replace(SMALL, task=task)) == {SCRIPT.label: {"failure": failure}}
    runner.timeout = 60
    assert "seconds" in runner.run(suite, SMALL)[SCRIPT.label]
