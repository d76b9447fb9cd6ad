import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cykrr
from cykrr.datasets import load_demo

FIXED = "--kernel rbf --gamma 0.1 --alpha 0.001"


def figures(report, label):
    return re.search(rf"^  {label} +([\d.]+) +([\d.]+)( |$)", report, re.MULTILINE).groups()[:2]


def write_csv(path, *columns):
    Path(path).write_text("".join(",".join(map(str, r)) + "\n" for r in zip(*columns, strict=True)))


@pytest.fixture
def shop():
    """Writes shop.csv, and returns the matrix and the target that it should be read as."""
    rng = np.random.default_rng(0)
    size, colour = rng.uniform(0, 300, 60), rng.choice(["blue", "red"], 60)
    price = np.sin(size / 50) + 2 * (colour == "red") + 5
    ids, cells = [f"item {i}" for i in range(60)], ["", *size[1:]]
    write_csv("shop.csv", ["Item", *ids], ["Size", *cells], ["Price", *price], ["Colour", *colour])
    size[0] = np.median(size[1:])
    return np.column_stack([size, np.arange(60) == 0, colour == "blue", colour == "red"]), price


@pytest.fixture
def reference(cli, shop):
    """Fits the file `m` to shop.csv, and returns the same model fitted from Python."""
    cli(f"fit shop.csv --target price -o m {FIXED}")
    return cykrr.KRRModel(gamma=0.1, alpha=0.001, standardize=True, fit_intercept=True).fit(*shop)


def test_demo(cli):
    out = cli("demo").out
    assert figures(out, "train") == ("0.0030", "1.0000")
    assert figures(out, "test") == ("0.0308", "0.8000")
    assert "[0.5, -0.5, 0.5, -0.5, 0.5]: 0.0878" in out
    assert "-0.1660" in out


@pytest.mark.filterwarnings("error")
def test_demo_grid(cli):
    out = cli("demo --grid").out
    assert len(re.findall(r"^ +\d\.\d( +\d+\.\d{4}){5}$", out, re.MULTILINE)) == 49
    assert re.search(r"0\.1 +0\.0010 +0\.0030 +0\.0308 +1\.0000 +0\.8000", out)
    assert "test RMSE: gamma 0.1, alpha 0.001 (RMSE 0.0308)" in out
    assert "leave-one-out: gamma 0.1, alpha 0.001 (mean squared error 0.000407041)" in out


def test_info(cli):
    assert f"simd: {cykrr.build_info()['simd']}\n" in cli("info").out


def test_only_tables_need_the_extra():
    script = (
        "import sys; sys.modules['pyarrow'] = None; from cykrr.cli import main;"
        "assert main(['demo']) == main(['info']) == 0; sys.exit(main(['predict', 'm', 't']))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert message.endswith('pip install ".[cli]"')


def test_fit_gives_the_demo_figures(cli):
    X, y, X_test, y_test = load_demo()
    np.savetxt("train", np.column_stack([X, y]), delimiter="\t")
    np.savetxt("test", np.column_stack([X_test, y_test]))
    out = cli(f"fit train --target 5 -o m --test test {FIXED} --no-standardize --no-intercept").out
    assert figures(out, "train") == ("0.0030", "1.0000")
    assert figures(out, "test") == ("0.0308", "0.8000")
    assert figures(out, "validation")[0] == f"{0.000407041**0.5:.4f}"
    assert figures(out, r"baseline \(the mean\)")[0] == f"{y.std():.4f}"


@pytest.mark.parametrize(
    "options",
    ["", "--per-feature", "--n-centers 20", "--gamma 1", "--alpha 0.01", "--kernel matern"],
)
def test_tuning_beats_the_baseline(cli, shop, options):
    out = cli(f"fit shop.csv --target price -o m {options}").out
    assert float(figures(out, "validation")[0]) < 0.3 * shop[1].std()
    assert "60 rows used, 1 with blanks filled" in out
    assert re.search("Item +left out", out)
    assert len(cli("predict m shop.csv").rows) == 61


def test_a_large_table_is_scored_on_a_sample_and_fitted_whole(cli, shop, reference, monkeypatch):
    monkeypatch.setattr("cykrr.cli.fit.MAX_ROWS_TO_SCORE_ALL", 50)
    assert "on 6 held-out rows" in cli(f"fit shop.csv --target price -o m {FIXED} --plot p.png").out
    assert_allclose(cykrr.load("m").predict(shop[0]), reference.predict(shop[0]), rtol=1e-9)


def test_a_table_too_large_for_an_exact_fit_points_at_centres(cli, monkeypatch):
    monkeypatch.setattr("cykrr._solvers.planner.MAX_ROWS", 50)
    write_csv("t.csv", range(100), range(100))
    assert "--n-centers" in cli.error("fit t.csv --target 1 -o m")


def test_an_encoding_that_keeps_the_number_of_columns(cli, shop):
    cli(f"fit shop.csv --target price --drop colour -o m {FIXED}")  # loses Item, and marks a blank
    expected = cykrr.load("m").predict(pd.read_csv("shop.csv"))
    rows = cli("predict m shop.csv --interval 0.9").rows
    assert [float(row[0]) for row in rows[1:]] == pytest.approx(expected)


def test_groups_are_held_out_together(cli, shop):
    X, y = shop
    out = cli(f"fit shop.csv --target price --group colour -o m {FIXED}").out
    search = cykrr.KRRModelCV(gammas=[0.1], alphas=[0.001], standardize=True, fit_intercept=True)
    search.fit(X[:, :2], y, groups=X[:, 2])
    assert figures(out, "validation")[0] == f"{search.best_error_:.4f}"


@pytest.mark.parametrize("options", ["", FIXED, "--kernel linear", "--test shop.csv --gamma 1"])
def test_plot(cli, shop, options):
    cli(f"fit shop.csv --target price -o m --plot p.svg {options}")
    assert "<svg" in Path("p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "colour,extra,SIZE\nred,x,10.5\nblue,y,\ngreen,z,20\n",
        "a,10.5,1,red\nb,,2,blue\nc,20,3,green\n",
        "a,10.5,red\nb,,blue\nc,20,green\n",
        "10,5;red\n;blue\n20;green\n",
    ],
)
def test_predict_encodes_as_fit_did(cli, shop, reference, text):
    Path("new.csv").write_text(text)
    result = cli("predict m new.csv")
    assert result.out.startswith("prediction\n")
    expected = reference.predict([[10.5, 0, 0, 1], [shop[0][0, 0], 1, 1, 0], [20, 0, 0, 0]])
    assert_allclose(np.array(result.rows[1:], float)[:, 0], expected, rtol=1e-9)
    assert "1 blank filled" in result.err
    assert "1 row with an unseen or rare category ('green')" in result.err


def test_predict_in_many_batches_with_intervals(cli, shop, reference, monkeypatch):
    for name in ("SAMPLE_CHARS", "BATCH_CHARS"):
        monkeypatch.setattr(f"cykrr.cli.table.{name}", 0)
    monkeypatch.setattr("cykrr.cli.table.BATCH_CHARS_PER_COLUMN", 50)
    header, *rows = cli("predict m shop.csv --interval 0.8").rows
    assert header == ["prediction", "lower", "upper"]
    expected = [reference.predict(shop[0]), *reference.predict_interval(shop[0], 0.8)]
    assert_allclose(np.array(rows, float).T, expected, rtol=1e-7)


def test_kept_cells_stay_text(cli, reference):
    notes = ["=1+1", "@x", "-2+3", "+a", "-2.5", "007", '"a, ""b"""', ""]
    write_csv("new.csv", ["=note", *notes], ["size", *range(8)], ["colour", *["red"] * 8])
    kept = [row[0] for row in cli("predict m new.csv --keep 0").rows]
    assert kept == ["'=note", "'=1+1", "'@x", "'-2+3", "'+a", "-2.5", "007", 'a, "b"', ""]


def test_a_late_error_leaves_the_old_output(cli, reference, monkeypatch):
    monkeypatch.setattr("cykrr.cli.table.BATCH_CHARS", 0)
    Path("new.csv").write_text("size,colour\n" + "1,red\n" * 30_000 + "l0,red\n" * 2000)
    Path("out.csv").write_text("old")
    before = set(Path().iterdir())
    assert "new.csv: line 30002, column 'Size': 'l0'" in cli.error("predict m new.csv -o out.csv")
    assert Path("out.csv").read_text() == "old"
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m absent.csv", "absent.csv: No such file"),
        ("predict shop.csv m", "shop.csv"),
        ("predict m shop.csv -o shop.csv", "would overwrite"),
        ("predict m shop.csv -o m", "would overwrite"),
        ("predict m other.csv", "no column is named 'Colour'"),
        ("fit shop.csv --target price -o ./shop.csv", "would overwrite"),
        ("fit shop.csv --target price -o absent/m", "no folder absent"),
        ("fit shop.csv --target price -o new --test other.csv", "other.csv: no column"),
    ],
)
def test_errors(cli, reference, command, message):
    Path("other.csv").write_text("size,y\n1,2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli.error(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_models_saved_from_python(cli):
    pd = pytest.importorskip("pandas")
    X, y, X_test, _ = load_demo()
    names = list("abcde")
    named = cykrr.KRRModel().fit(pd.DataFrame(X, columns=names), y)
    named.save("named")
    pd.DataFrame(X_test, columns=names)[names[::-1]].to_csv("reversed.csv")
    rows = cli("predict named reversed.csv").rows
    assert_allclose(np.array(rows[1:], float)[:, 0], named.predict(X_test), rtol=1e-12)

    plain = cykrr.KRRModel().fit(X, np.column_stack([y, -y]))
    plain.save("plain")
    np.savetxt("rows", X_test)
    header, *rows = cli("predict plain rows").rows
    assert header == ["prediction_0", "prediction_1"]
    assert_allclose(np.array(rows, float), plain.predict(X_test), rtol=1e-12)
    assert "found 6 columns" in cli.error("predict plain reversed.csv")
    Path("gap").write_text("1,2,3,4,5\n1,,3,4,5\n")
    assert "line 2, column 1: the cell is blank" in cli.error("predict plain gap")
