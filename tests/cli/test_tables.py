"""Real tables from end to end: classes, several targets, time order, streams and odd text."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cykrr

pd = pytest.importorskip("pandas")

FIXED = "--kernel rbf --gamma 0.1 --alpha 0.01"
FILES = Path(__file__).parent / "files"


def figures(report, label):
    """The numbers in each row of the report that has this label."""
    rows = re.findall(rf"^  {re.escape(label)}((?: +[-+\d.e]+)+)$", report, re.MULTILINE)
    return [list(map(float, row.split())) for row in rows]


def numbers(result):
    return np.array(result.rows[1:], float)


def program(command, **streams):
    return subprocess.run([sys.executable, "-m", "cykrr", *command.split()], check=True, **streams)


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=80), "b": rng.uniform(0, 100, 80).round(1)})
    frame["shop"] = rng.choice(["North", "north ", "South"], 80)
    frame["y"] = 3 * frame.a + 2 * (frame.shop == "South") + rng.normal(0, 0.1, 80)
    frame.loc[5, "b"] = np.nan
    frame.to_csv("t.csv", index=False)
    return frame


def test_a_file_and_a_frame_give_one_model(cli, sales):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(80) * 37 % 80, "D")
    sales = sales.assign(day=days, cost=[f"£{1000 + 7 * i:,}.50" for i in range(80)])
    sales.to_csv("t.csv", index=False)
    sales.to_parquet("t.parquet")
    expected = cykrr.KRRModelCV().fit(sales.drop(columns="y"), sales.y).predict(sales)
    for fitted, predicted in [("t.csv", "t.parquet"), ("t.parquet", "t.csv")]:
        cli(f"fit {fitted} --target y -o m")
        assert_allclose(numbers(cli(f"predict m {predicted}"))[:, 0], expected, atol=1e-8)
        assert_allclose(cykrr.load("m").predict(sales.iloc[:, ::-1]), expected, atol=1e-8)


def test_a_frame_model_from_python_reads_a_file(cli, sales):
    model = cykrr.KRRModel(encode=True).fit(sales.drop(columns="y"), sales.y)
    model.save("m")
    assert_allclose(numbers(cli("predict m t.csv"))[:, 0], model.predict(sales), atol=1e-10)


def test_a_version_1_file_predicts_as_it_did(cli):
    result = cli("predict", str(FILES / "shop-v1.krr"), str(FILES / "shop.csv"), "--missing=?")
    assert_allclose(numbers(result)[:, 0], np.loadtxt(FILES / "shop-v1.txt", skiprows=1))


def test_the_report_gives_r2_and_effects(cli, sales):
    out = cli("fit t.csv --target y -o m").out
    ((rmse, _, r2),) = figures(out, "validation")
    assert r2 == pytest.approx(1 - rmse**2 / sales.y.var(ddof=0), abs=1e-4)
    assert figures(out, "baseline (the mean)")[0][2] == 0
    leader = out.partition("importance\n")[2].split()
    assert leader[0] == "a"
    assert float(leader[1]) == pytest.approx(3, abs=0.1)
    assert "later rows" not in out


@pytest.mark.parametrize(("option", "count"), [("", 3), ("--missing none", 2)])
def test_none_is_a_class(cli, option, count):
    rows = (f"{i},{['None', 'Mild', 'Severe'][i // 20]}" for i in range(60))
    Path("t.csv").write_text("\n".join(["a,y", *rows]))
    assert f"{20 * count} rows used" in cli(f"fit t.csv --target y -o m {option}").out
    assert len(cykrr.load("m").classes_) == count


@pytest.mark.parametrize("targets", ["--target y --target a", "--target y,a"])
def test_several_targets(cli, sales, targets):
    out = cli(f"fit t.csv {targets} -o m {FIXED} --test t.csv --plot p.svg").out
    model = cykrr.load("m")
    assert list(model.feature_names_in_) == ["b", "shop"]
    errors = np.sqrt(((model.predict(sales) - sales[["y", "a"]]) ** 2).mean())
    assert_allclose([row[0] for row in figures(out, "test")], errors, atol=1e-4)
    assert "predicted a" in Path("p.svg").read_text(encoding="utf-8")
    sales[["b", "shop"]].to_csv("bare.csv", index=False, header=False)
    result = cli("predict m bare.csv")
    assert result.rows[0] == ["prediction_y", "prediction_a"]
    assert_allclose(numbers(result), model.predict(sales))


@pytest.mark.parametrize("targets", ["y", "y,a"])
def test_quantiles(cli, sales, targets):
    cli(f"fit t.csv --target {targets} -o m {FIXED}")
    result = cli("predict m t.csv --quantiles 0.1 .5")
    ends = ["_y", "_a"] if "," in targets else [""]
    names = ["prediction", "quantile_0.1", "quantile_0.5"]
    assert result.rows[0] == [name + end for name in names for end in ends]
    expected = np.moveaxis(cykrr.load("m").predict_quantiles(sales, [0.1, 0.5]), -1, 1)
    assert_allclose(numbers(result)[:, len(ends) :], expected.reshape(80, -1))


@pytest.mark.filterwarnings("error")
def test_outliers_are_named_by_their_lines(cli, sales):
    sales.loc[[3, 40], "y"] = [np.nan, 1000]
    sales.to_csv("t.csv", index=False)
    out = cli("fit t.csv --target y -o m").out
    assert re.search("outliers +1 left out .*: line 42\n", out)
    assert figures(out, "train")[0][0] < figures(out, "validation")[0][0] < 0.2
    assert "outliers" not in cli("fit t.csv --target y -o m --no-outliers").out


def test_the_report_names_the_transform_and_the_warp(cli):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 300))
    y = np.exp(np.sin(2 * a) + b + rng.normal(0, 0.1, 300))
    pd.DataFrame({"a": np.exp(2 * a), "b": b, "y": y}).to_csv("t.csv", index=False)
    out = cli("fit t.csv --target y -o m").out
    assert re.search("fitted to +log", out)
    assert re.search("warped +a", out)


def test_a_text_target_makes_a_classifier(cli, sales):
    out = cli("fit t.csv --target shop -o m --test t.csv --plot p.png").out
    model = cykrr.load("m")
    is_south = (sales.shop == "South").to_numpy()
    share = is_south.mean()
    entropy = -share * np.log(share) - (1 - share) * np.log(1 - share)
    assert_allclose(figures(out, "baseline (the majority)"), [[1 - share, entropy]], atol=1e-4)
    assert figures(out, "validation")[0][0] > 0.95
    probabilities = model.predict_proba(sales)
    loss = -np.log(np.where(is_south, *probabilities.T[np.argsort(model.classes_ != "South")]))
    assert figures(out, "test")[0][1] == pytest.approx(loss.mean(), abs=1e-4)
    header, *rows = cli("predict m t.csv").rows
    assert header == ["prediction", *(f"probability_{name}" for name in model.classes_)]
    assert [row[0] for row in rows] == model.predict(sales).tolist()
    assert_allclose(np.array(rows)[:, 1:].astype(float), probabilities)
    assert "leave out --interval" in cli.error("predict m t.csv --interval")
    assert "only target" in cli.error("fit t.csv --target shop --target y -o m")


def test_class_names_stay_text_and_numbers_can_be_classes(cli, sales):
    sales.assign(k=np.where(sales.a > 0, "=1+1", "0")).to_csv("t.csv", index=False)
    cli(f"fit t.csv --target k --text k -o m {FIXED}")
    assert {row[0] for row in cli("predict m t.csv").rows[1:]} == {"'=1+1", "0"}


@pytest.fixture
def walk():
    rng = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=200)
    return pd.DataFrame({"day": days, "y": rng.normal(0.3, 1, 200).cumsum()})


@pytest.mark.parametrize("clock", ["dates", "reversed dates", "numbers"])
def test_rows_in_time_order_are_scored_on_later_rows(cli, walk, clock):
    walk = walk.assign(day=np.arange(200)) if clock == "numbers" else walk
    (walk[::-1] if clock == "reversed dates" else walk).to_csv("t.csv", index=False)
    out = cli("fit t.csv --target y -o m --kernel laplacian --gamma 1 --alpha 0.01").out
    assert figures(out, "later rows")[0][0] > 3 * figures(out, "validation")[0][0]
    naive = np.sqrt(np.mean((walk.y[160:] - walk.y[:160].mean()) ** 2))
    assert figures(out, "later baseline")[0][0] == pytest.approx(naive, abs=1e-4)


def test_time_tunes_on_later_rows(cli, walk):
    walk.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    out = cli(f"fit t.csv --target y --time day -o m {FIXED}").out
    folds = [(np.arange(start), np.arange(start, start + 40)) for start in (80, 120, 160)]
    search = cykrr.KRRModelCV(
        "rbf", gammas=[0.1], alphas=[0.01], cv=folds, standardize=True, fit_intercept=True
    ).fit(walk[["day"]], walk.y)
    assert figures(out, "validation")[0][0] == pytest.approx(search.best_error_, abs=1e-4)


def test_intervals_cover_new_groups(cli):
    rng = np.random.default_rng(0)
    for name, n_groups, size in [("t.csv", 100, 5), ("new.csv", 1000, 1)]:
        group = np.repeat(np.arange(n_groups), size)
        X = rng.normal(size=(n_groups, 3))[group] + rng.normal(0, 0.01, (len(group), 3))
        y = np.sin(X[:, 0]) + rng.normal(0, 0.3, n_groups)[group]
        pd.DataFrame(X, columns=list("abc")).assign(g=group, y=y).to_csv(name, index=False)
    cli("fit t.csv --target y --group g -o m")
    _, low, high = numbers(cli("predict m new.csv --interval")).T
    assert 0.83 < np.mean((low <= y) & (y <= high)) < 0.97


@pytest.mark.parametrize("options", ["--kernel linear", "--n-centers 30"])
def test_intervals_of_models_that_need_no_rows(cli, sales, options):
    cli(f"fit t.csv --target y -o m {options}")
    _, low, high = numbers(cli("predict m t.csv --interval")).T
    assert np.mean((low <= sales.y) & (sales.y <= high)) > 0.85
    assert np.median(high - low) < sales.y.std()


def test_predict_counts_what_it_skips_and_what_is_far(cli, sales):
    cli(f"fit t.csv --target y --drop shop --missing -200 -o m {FIXED}")
    Path("new.csv").write_text("a,b\n1,2\n,\n# 1,2\n50,5\n1,-200.0\n1,\n")
    result = cli("predict m new.csv")
    assert len(result.rows) == 5
    assert result.rows[3] == result.rows[4]
    assert "1 empty row, starting at line 3" in result.err
    assert "1 row-like comment, starting at line 4" in result.err
    assert "column 'a': 1 row far outside the training range" in result.err


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_standard_streams(cli, sales):
    table = Path("t.csv").read_bytes()
    fitted = program(f"fit - --target y -o - {FIXED}", input=table, capture_output=True)
    assert b"80 rows used" in fitted.stderr
    Path("m").write_bytes(fitted.stdout)
    Path("log").write_text("before\n")
    with open("log", "ab") as log:
        program("predict - t.csv -o /dev/stdout", input=fitted.stdout, stdout=log)
    assert Path("log").read_text() == "before\n" + cli("predict m t.csv -o -").out


def test_odd_text_is_cut_short_and_shown_as_text(cli):
    Path("t.csv").write_text("a\x1b[2J,y\n1,2\n2,3\n4,1\n")
    out = cli(f"fit t.csv --target y -o m {FIXED}").out
    assert "\x1b" not in out
    assert r"a\x1b[2J" in out
    Path("t.csv").write_text("a,y\n1,2\n2,3\n" + "1," + "x" * 200_000)
    message = cli.error("fit t.csv --target y -o m")
    assert "line 4" in message
    assert len(message) < 400


def test_a_wide_table_is_summarised(cli):
    np.savetxt("t", np.random.default_rng(0).normal(size=(12, 150)))
    out = cli(f"fit t --target -1 -o m {FIXED}").out
    assert len(out.splitlines()) < 150
    assert re.search("149 +target", out)
    assert "and 50 more columns" in out


def test_strays_are_counted_in_the_report_and_in_predict(cli, sales):
    sales.astype({"b": object}).assign(b=["28 - 29", *sales.b[1:]]).to_csv("t.csv", index=False)
    fitted = cli(f"fit t.csv --target y -o m {FIXED}")
    assert "1 stray cell ('28 - 29') read as blank" in fitted.out
    assert "'north' is read as 'North'" in fitted.out or "'North' is read as 'north'" in fitted.out
    assert not fitted.err
    Path("new.csv").write_text("a,b,shop\n1,2B,South\n1,,South\n")
    result = cli("predict m new.csv")
    assert result.rows[1] == result.rows[2]
    assert "column 'b': 1 stray cell ('2B') read as blank" in result.err
