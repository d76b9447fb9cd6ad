"""The benchmark harness's logic. No assertion here depends on how fast anything runs."""

import os
import pickle
import pkgutil
import re
import signal
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

ROOT = Path(__file__).parent.parent

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT)
    from benchmarks import chart, data, measures, simulators, tables, tasks, worker
    from benchmarks.__main__ import run, select
    from benchmarks.adapters import cykrr as ours
    from benchmarks.adapters import lapack
    from benchmarks.meter import CutOffError, Meter
    from benchmarks.results import Results
    from benchmarks.runner import OVERRIDES, Runner, differences
    from benchmarks.spec import BASELINE, FLOOR, Contestant, Suite
    from benchmarks.suites import SUITES, real_tables
    from benchmarks.suites.common import CYKRR, SCRIPT, SKLEARN, SPEED, generated

ERROR = "relative test RMSE"
SMALL = generated(30, headline="Fit {rows} rows", group="small")
LARGE = generated(3_000, on_page=False)
SUITE = Suite(
    "s", CYKRR, [SKLEARN, SCRIPT, BASELINE], [SMALL, LARGE], 10, [ERROR], ["difference"], SPEED
)


def fit(seconds, error=1.0, **measures):
    return {"seconds": {"fit": seconds}, "test RMSE": error, **measures}


@pytest.fixture
def results():
    small = {
        CYKRR.label: fit(1e-3, difference=2e-9),
        SKLEARN.label: fit(8e-3, 2.0),
        BASELINE.label: fit(2e-3),
    }
    large = {
        CYKRR.label: fit(2.0),
        SKLEARN.label: fit(1.0, 0.8),
        SCRIPT.label: {"failure": "crashed"},
    }
    results = Results()
    results.record(SUITE.key(SMALL), small, "A machine", 18e9)
    results.record(SUITE.key(LARGE), large, "A machine", 18e9)
    return results


@pytest.fixture
def runner(monkeypatch):
    for name in OVERRIDES:
        monkeypatch.setenv(name, "512")
    with closing(Runner(None, repeat=False, timeout=60)) as runner:
        yield runner


def test_table_shows_ratios_losses_and_failures(results):
    assert tables.table(SUITE, results).splitlines()[2:] == [
        "| n = 30 | fit | 1 ms | 8 ms (8×) |  | 2 ms (2×) | 2e-09 |",
        "|  | relative test RMSE |  | 0.50 |  | 1.00 |  |",
        "| n = 3,000 | fit | 2 s | 1 s (**0.50×**) | crashed |  |  |",
        "|  | relative test RMSE |  | **1.25** |  |  |  |",
        "| Geometric mean | speed |  | 2× |  | 2× |  |",
        "| Lowest | speed |  | **0.50×** |  | 2× |  |",
    ]


def test_the_page_summarises_the_rows_that_it_hides_and_shows_our_failures(results):
    brief = tables.table(SUITE, results, brief=True)
    assert "3,000" not in brief
    assert BASELINE.label not in brief
    assert "| Lowest | speed |  | **0.50×** |" in brief
    results.record(SUITE.key(LARGE), {CYKRR.label: {"failure": "crashed"}}, "A machine", 18e9)
    assert "| n = 3,000 |  | crashed |" in tables.table(SUITE, results, brief=True)


@pytest.mark.parametrize(
    ("summary", "start"),
    [
        (measures.total_time(), "| Total of 2 | fit | 2 s | 1.01 s (**0.50×**) |"),
        (measures.losses(ERROR, 0.1), f"| Lost by over 10% | {ERROR} |  | n = 3,000 1.25 |"),
        (measures.near_best(0.2), "| Within 20% of the fastest | fit | 1 of 2 |"),
        (measures.over_rows("Worst", ERROR, max, "small"), f"| Worst | {ERROR} |  | 0.50 |"),
    ],
)
def test_summaries(results, summary, start):
    table = tables.table(replace(SUITE, summaries=[summary]), results)
    assert table.splitlines()[-1].startswith(start)


def test_the_lowest_fifth_is_taken_after_the_mean_over_draws():
    draws = [Meter(), Meter()]
    centres = np.arange(10.0)[::-1]
    for meter, missed in zip(draws, (0, 9), strict=True):
        tasks.record_coverage(centres - 1, centres + 1, centres + 5 * (centres == missed), meter)
    outcome = worker.mean([meter.measures for meter in draws])
    shares = {"coverage": 0.9, "below": 0, "above": 0.1, "fifths": [0.75, 1, 1, 1, 0.75]}
    assert outcome == shares | {"width": 2}
    assert measures.value({CYKRR.label: outcome}, CYKRR, CYKRR, "lowest fifth") == 0.75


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
    table = tables.table(SUITE, results, brief=True)
    assert text == f"Above\n<!-- begin s -->\n{table}\n<!-- end -->\nBelow"


def test_the_page_names_only_suites_and_row_names_are_distinct():
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    marked = {match[2] for match in tables.MARKED.finditer(page)}
    assert marked - {suite.name for suite in SUITES} == {"machine"}
    keys = [suite.key(case) for suite in SUITES for case in suite.cases]
    assert len(set(keys)) == len(keys)


def test_chart_takes_the_headline_rows(results):
    bars = [("cykrr", 1e-3, 1), ("scikit-learn", 8e-3, 2)]
    assert list(chart.headlines([SUITE], results)) == [("Fit 30 rows", bars)]


def test_rows_are_selected_by_pattern_and_by_the_data_at_hand():
    def files(pattern):
        suites = select(SUITES, re.compile(pattern), lambda file: file == "pol.npz")
        return {case.file for suite in suites for case in suite.cases}

    assert files("") == {None, "pol.npz"}
    assert files("^slow/") == {"pol.npz"}


def test_a_suite_that_would_overrun_is_skipped_and_a_shorter_one_runs(runner, tmp_path):
    short = Suite("short", FLOOR, [], [SMALL], seconds=1)
    runner.call = lambda *_: "A machine"
    runner.gemm_rate = lambda _: 9_000
    results = Results()
    run([replace(short, name="long", seconds=601), short], runner, results, tmp_path / "r", 10)
    assert list(results.rows) == ["short/n = 30"]
    assert results.rows["short/n = 30"]["outcomes"][FLOOR.label] == {"seconds": {"fit": 1}}


def test_public_data_is_standardised_and_split(tmp_path):
    y = np.arange(50.0)
    np.savez(tmp_path / "set.npz", X=np.column_stack([3 * y, np.full(50, 0.1)]), y=y)
    loaded = data.public(replace(SMALL, file="set.npz", test_rows=20), tmp_path, 0)
    assert not set(loaded.y) & set(loaded.y_test)
    np.testing.assert_allclose(loaded.X, np.column_stack([loaded.y, np.zeros(30)]), atol=1e-14)
    assert np.std([*loaded.y, *loaded.y_test]) == pytest.approx(1)


def test_a_table_loses_its_leaks_and_keeps_test_rows_apart(tmp_path):
    lines = [f"{i},{i},{i},{'ab'[i % 2]}" for i in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["x,y,leak,text", *lines, "1,,1,a"]))
    loaded = real_tables.Table("t.csv", 20, leaks=("leak",)).load(SMALL, tmp_path, 0)
    assert list(loaded.X) == ["x", "text"]
    assert list(loaded.X["x"]) == list(loaded.y)
    assert len(loaded.y) == 14
    assert sorted([*loaded.y, *loaded.y_test]) == list(range(20))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("targets", [1, 3])
def test_lapack_script_matches_the_formula(kernel, targets):
    rows = data.generated(generated(500, targets=targets), None, 0)  # more than one block
    coef = np.linalg.solve(data.gram(kernel, rows.X, rows.X, 0.1) + 0.01 * np.eye(500), rows.y)
    predicted = lapack.script(kernel, 0.1, 0.01).fit(rows.X, rows.y).predict(rows.X_test)
    expected = data.gram(kernel, rows.X_test, rows.X, 0.1) @ coef
    np.testing.assert_allclose(predicted, expected, atol=1e-10)


def test_both_active_learners_reach_the_same_model():
    rows = data.generated(generated(80), None, 0)
    learners = (each.Learner(**SMALL.settings) for each in (ours, lapack))
    first, second = (each.learn(rows.X, rows.y, 20, 4, 5)(rows.X_test) for each in learners)
    np.testing.assert_allclose(first, second, atol=1e-9)


def test_reference_is_the_first_peer_that_answered():
    answers = {"ours": [1.0, 2.5], "second": [1.0, 2.0], "third": [0.0]}
    assert differences(answers, ["first", "second", "third"]) == {"ours": 0.5, "third": 1.0}
    assert differences({"ours": [1.0]}, ["first"]) == {}


@pytest.mark.parametrize("handler", [signal.default_int_handler, signal.SIG_IGN])
def test_meter_cuts_off_endless_work(handler, request):
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, handler))
    )

    def endless():
        while True:
            time.sleep(0.001)

    with pytest.raises(CutOffError, match=r"over 0\.01 s"):
        Meter(limit=0.01).time("fit", endless)
    assert signal.getsignal(signal.SIGINT) == handler


def test_failures_are_reported_and_the_rest_still_run(runner):
    again = replace(SCRIPT, label="again")
    absent = Contestant("absent", "absent:model")
    singular = Contestant("singular", "lapack:script", {"alpha": -1})
    outcomes = runner.run(Suite("s", SCRIPT, [absent, singular, again, BASELINE], [], 1), SMALL)
    assert BASELINE.label not in outcomes
    assert outcomes["absent"]["failure"].endswith("absent is not installed")
    assert outcomes["singular"] == {"failure": "raised LinAlgError"}
    assert outcomes[SCRIPT.label]["difference"] < 1e-12
    assert runner.call("lapack", {}, os.getenv, "OPENBLAS_CORETYPE") is None


def test_the_baseline_is_the_cykrr_in_the_given_folder(runner, tmp_path):
    (tmp_path / "cykrr").mkdir()
    (tmp_path / "cykrr" / "__init__.py").write_text("BUILD = 'earlier'")
    runner.baseline = tmp_path
    assert runner.call(BASELINE.library, {}, pkgutil.resolve_name, "cykrr:BUILD") == "earlier"


@pytest.mark.parametrize(
    ("call", "timeout", "failure"),
    [((os._exit, 1), 60, "crashed"), ((time.sleep, 60), 0.1, "timed out at 0.1 s")],
)
def test_a_lost_process_is_reported_and_replaced(runner, call, timeout, failure):
    runner.timeout = timeout
    with pytest.raises(worker.FailureError, match=failure):
        runner.call("lapack", {}, *call)
    runner.timeout = 60
    assert runner.call("lapack", {}, os.write, 1, b"what a library prints") == 21


def test_every_row_can_be_sent_to_another_interpreter():
    for suite in SUITES:
        sent = pickle.loads(pickle.dumps((suite.contestants, suite.cases)))
        assert [case.name for case in sent[1]] == [case.name for case in suite.cases]


def test_a_row_runs_on_each_count_of_threads(runner):
    def call(library, environment, *_):
        return {"seconds": {"fit": 6 / int(environment["OMP_NUM_THREADS"]), "predict": 9}}, None

    runner.call = call
    outcomes = runner.run(Suite("s", SCRIPT, [], [], 1, threads=[1, 2, 3]), SMALL)
    seconds = {"threads: 1": 6, "threads: 2": 3, "threads: 3": 2}
    assert outcomes == {SCRIPT.label: {"seconds": seconds, "speed-up": 3}}


def test_kept_peers_run_again_only_where_they_failed(results, runner, tmp_path):
    runner.call = lambda *call: "A machine" if worker.machine in call else (fit(7.0), None)
    runner.gemm_rate = lambda _: 1e9
    run([SUITE.with_cases([LARGE])], runner, results, tmp_path / "r", 10, keep_peers=True)
    expected = {CYKRR.label: fit(7.0), SKLEARN.label: fit(1.0, 0.8), SCRIPT.label: fit(7.0)}
    assert results.outcomes(SUITE.key(LARGE)) == expected


def test_the_best_peer_is_never_the_baseline():
    everyone = SUITE.contestants
    outcomes = {c.label: fit(1, error) for c, error in zip(everyone, [3, 4, 2, 1], strict=True)}
    found = [measures.value(outcomes, CYKRR, each, measures.OVER_BEST) for each in everyone]
    assert found == [1.5, None, None, 0.5]


def test_pinball_loss_matches_scikit_learn():
    rows, meter = data.generated(SMALL, None, 0), Meter()
    model = Mock(predict_quantiles=lambda X, _: X[:, :1] + [-1, 2])
    real_tables.fit_quantiles(model, rows, meter)
    bounds = zip(model.predict_quantiles(rows.X_test, None).T, real_tables.QUANTILES, strict=True)
    expected = np.mean([mean_pinball_loss(rows.y_test, bound, alpha=q) for bound, q in bounds])
    assert meter.measures["pinball loss"] == pytest.approx(expected)


def test_simulators_have_their_known_minima():
    assert simulators.branin(np.pi, 2.275) == pytest.approx(0.397887, abs=1e-6)
    assert simulators.hartmann_3([0.114614], [0.555649], [0.852547]) == pytest.approx(-3.86278)
