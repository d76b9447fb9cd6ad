import contextlib
import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample

import cykrr
from cykrr import KRRModel
from cykrr._fitted import storage

FILES = Path(__file__).parent / "files"

X = np.array([[0, 1, 2], [1, 0, 0], [2, 3, 0], [0, 0, 1], [4, 1, 1], [1, 2, 5.0]])
Y = np.array([[1, 10], [3, 20], [2, 40], [5, 30], [4, 60], [0, 50.0]])
WEIGHTS = np.array([1, 2, 1, 0, 3, 1.0])
QUERIES = np.array([[1, 1, 1], [0, 2, 0.5]])


def fit_exact():
    kernel = cykrr.Matern(2.5, gamma=(0.5, 1, 2))
    model = KRRModel(kernel, [0.1, 1.0], fit_intercept=True, standardize=True)
    return model.fit(pd.DataFrame(X, columns=list("abc")), Y, WEIGHTS)


def fit_sparse():
    return KRRModel("linear", 0.5).fit(scipy.sparse.csr_array(X), Y[:, 0])


def fit_nystrom():
    return KRRModel(gamma=0.2, alpha=0.1, n_centers=3, fit_intercept=True).fit(X, Y[:, 0], WEIGHTS)


# The three fits above, as format versions 1 and 2 hold them. Never write these files again.
@pytest.mark.parametrize(
    ("name", "predictions", "deviations"),
    [
        (
            "exact",
            [[2.7909820357, 39.9303542595], [2.2362686774, 38.5126960423]],
            [1.1953859857, 20.5964294093],
        ),
        ("sparse", [0.9830044349, -0.4651308153], 2.3470361354),
        ("nystrom", [2.365149222, 2.1471897579], 0.9322585449),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_older_files_still_load(version, name, predictions, deviations):
    model = cykrr.load(FILES / f"{name}-v{version}.krr")
    assert_allclose(model.predict(QUERIES), predictions, 1e-9)
    assert_allclose(model.predict_std(QUERIES[0]), deviations, 1e-9)


def shops():
    times = pd.to_datetime(["2024-03-05 09:00", "2024-03-20 17:00"]).tz_localize("Europe/Berlin")
    return pd.DataFrame({"shop": ["a", "c"], "when": times, "x": [0.5, -1]})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tuned", [[0.31193383, 2.27774694], [0.16231759, 2.12266651], [0.46155006, 2.43282738]]),
        ("linear", [[0.21278291, 2.3107758], [-0.05984708, 2.04503751], [0.48541291, 2.5765141]]),
    ],
)
def test_version_2_keeps_its_encoding_and_its_intervals(name, expected, tmp_path):
    model = cykrr.load(FILES / f"{name}-v2.krr")
    for each in (model, reloaded(model, tmp_path)):
        found = [each.predict(shops()), *each.predict_interval(shops(), 0.8)]
        assert_allclose(found, expected, atol=1e-7)


def test_a_classifier_of_version_2():
    model = cykrr.load(FILES / "classifier-v2.krr")
    assert_allclose(model.predict_proba(shops())[:, 0], [0.03478678, 0.9663461], atol=1e-7)


def assert_same_model(copy, model, queries):
    assert_array_equal(copy.predict(queries), model.predict(queries))
    assert_array_equal(copy.dual_coef_, model.dual_coef_)
    assert_allclose(copy.loo_predict(), model.loo_predict(), 1e-10)
    assert (copy.kernel_, copy.fit_report_) == (model.kernel_, model.fit_report_)
    assert copy.get_params() == model.get_params()
    assert type(copy.X_fit_) is type(model.X_fit_)


def reloaded(model, folder):
    model.save(folder / "model", keep_rows=True)
    return cykrr.load(folder / "model")


@pytest.mark.parametrize("fit", [fit_exact, fit_sparse, fit_nystrom])
def test_a_model_survives_saving_and_pickling(fit, tmp_path):
    model = fit()
    assert_same_model(reloaded(model, tmp_path), model, QUERIES)
    assert_same_model(pickle.loads(pickle.dumps(model)), model, QUERIES)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("kernel", "n_centers"),
    [
        *((name, m) for name in ("rbf", "laplacian", "matern", "poly") for m in (None, 4)),
        *((name, m) for name in ("linear", "cosine", "chi2") for m in (None, 2, 4)),
        ("sigmoid", None),
        ("additive_chi2", None),
    ],
)
def test_every_kernel(kernel, n_centers, form, tmp_path):
    model = KRRModel(kernel, n_centers=n_centers).fit(form(X), Y, WEIGHTS)
    assert_same_model(reloaded(model, tmp_path), model, QUERIES)


def test_a_precomputed_kernel(tmp_path):
    model = KRRModel("precomputed").fit(X @ X.T, Y, WEIGHTS)
    assert_same_model(reloaded(model, tmp_path), model, QUERIES @ X.T)


def test_column_names_are_kept(tmp_path):
    model = reloaded(fit_exact(), tmp_path)
    reordered = pd.DataFrame(QUERIES[:, ::-1], columns=list("cba"))
    assert_array_equal(model.predict(reordered), model.predict(QUERIES))


def test_numpy_parameters_and_later_changes(tmp_path):
    model = KRRModel(alpha=np.array([1, 2]), gamma=np.float32(0.5), n_centers=np.int64(4))
    model.fit(X, Y).set_params(gamma=7.0, n_centers=None)
    assert_array_equal(reloaded(model, tmp_path).predict(QUERIES), model.predict(QUERIES))


def rewrite(path, header=(), **changes):
    with np.load(path) as file:
        arrays = dict(file) | changes
    text = json.dumps(json.loads(arrays["header"].tobytes()) | dict(header))
    arrays["header"] = np.frombuffer(text.encode(), np.uint8)
    with open(path, "wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


@pytest.fixture
def path(tmp_path):
    fit_nystrom().save(tmp_path / "model.krr", keep_rows=True)
    return tmp_path / "model.krr"


def test_a_file_from_a_big_endian_machine(path):
    with np.load(path) as file:
        rewrite(path, **{name: file[name].astype(">f8") for name in file if name != "header"})
    assert_array_equal(cykrr.load(path).predict(QUERIES), fit_nystrom().predict(QUERIES))


def test_truncated_files(path):
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.krr is not a cykrr model file, or is trunc"):
            cykrr.load(path)


def test_a_changed_number_is_noticed(path):
    coefficient = fit_nystrom().dual_coef_[:1]
    path.write_bytes(path.read_bytes().replace(coefficient.tobytes(), (2 * coefficient).tobytes()))
    with pytest.raises(ValueError, match="damaged"):
        cykrr.load(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"a,b\n1,2\n"),
        lambda file: pickle.dump(fit_nystrom(), file),
        lambda file: np.save(file, X),
        lambda file: np.savez(file, X=X),
    ],
)
def test_foreign_files(write, path):
    with open(path, "wb") as file:
        write(file)
    with pytest.raises(ValueError, match="not a cykrr model file"):
        cykrr.load(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"header": {"format": "other"}},
        {"header": {"kernel": {"name": "rbf", "gamma": [1, 2]}}},
        {"dual": None},
        {"dual": np.zeros((2, 1))},
        {"dual": np.full((3, 1), np.nan)},
        {"dual": np.zeros((3, 1), object)},
        {"training.X": X[:, :2]},
    ],
)
def test_inconsistent_files(changes, path):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match="damaged"):
        cykrr.load(path)


def test_a_newer_file(path):
    rewrite(path, {"version": 4, "params": None})
    with pytest.raises(ValueError, match=r"version 4, from a newer cykrr.*Upgrade"):
        cykrr.load(path)


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        cykrr.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"absent.{1,2}model"):
        fit_sparse().save(tmp_path / "absent" / "model")


@pytest.mark.parametrize("failure", [OSError("the disk is full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(failure, path, monkeypatch):
    def fail(file, **_):
        file.write(b"half")
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(type(failure)):
        fit_sparse().save(path)
    with pytest.raises(cykrr.NotFittedError):
        KRRModel().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("n_centers", [None, 300])
def test_no_factor_is_stored(n_centers, tmp_path):
    rows = np.random.default_rng(0).random((2000, 3))
    model = KRRModel(n_centers=n_centers).fit(rows, rows[:, 0])
    model.predict_std(QUERIES)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 100_000
    assert len(pickle.dumps(model)) < 100_000


def test_a_large_nystrom_model_holds_only_its_centres(tmp_path):
    rows = np.random.default_rng(0).random((300_000, 3))
    model = KRRModel(n_centers=20).fit(rows, rows[:, 0])
    copy = reloaded(model, tmp_path)
    with np.load(tmp_path / "model") as file:
        assert sum(file[name].nbytes for name in file if "calibration" not in name) < 5000
    assert_allclose(copy.effects()["effect"], [1, 0, 0], atol=0.02)
    assert_array_equal(copy.predict(QUERIES), model.predict(QUERIES))
    with pytest.raises(ValueError, match="needs the training rows"):
        copy.loo_predict()


def flips(content):
    """Each bit of every zip and .npy header, flipped. A checksum covers the rest alike."""
    starts = [found.start() for found in re.finditer(b"PK\x03\x04", content)]
    places = {at for start in starts for at in range(start, start + 190)}
    for at in sorted(places | set(range(content.index(b"PK\x01\x02"), len(content)))):
        for bit in range(8):
            yield content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]


@pytest.mark.parametrize("version", [1, 2])
def test_no_flipped_bit_changes_a_prediction(version, path, monkeypatch):
    fit_exact().save(path, keep_rows=True)
    path = FILES / "exact-v1.krr" if version == 1 else path
    expected = cykrr.load(path).predict(QUERIES).tolist()
    for content in flips(path.read_bytes()):
        monkeypatch.setattr(storage, "open", lambda *_, c=content: io.BytesIO(c), raising=False)
        with contextlib.suppress(ValueError):  # else the bit is one that nothing reads
            assert cykrr.load(path).predict(QUERIES).tolist() == expected


def test_a_huge_declared_shape_is_refused_before_it_is_allocated(path):
    with zipfile.ZipFile(path, "a") as archive, archive.open("huge.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="damaged"):
        cykrr.load(path)


def test_a_missing_member_is_noticed(path):
    fit_exact().save(path)
    rewrite(path, mean=None)
    with pytest.raises(ValueError, match="lacks"):
        cykrr.load(path)


def test_the_header_is_strict_json(path):
    KRRModel(max_memory=np.inf).fit(X, Y).save(path)
    with np.load(path) as file:
        json.loads(file["header"].tobytes(), parse_constant=pytest.fail)
    assert cykrr.load(path).max_memory == np.inf


@pytest.mark.parametrize(
    ("kernel", "n_centers", "kept"),
    [("rbf", None, 30), ("rbf", 5, 5), ("linear", None, 0), ("cosine", None, 0), ("linear", 5, 0)],
)
def test_a_file_holds_only_the_rows_that_predictions_need(kernel, n_centers, kept, path):
    rows, y = sample(40)
    model = KRRModel(kernel, n_centers=n_centers).fit(rows, y, np.arange(40) % 4)
    model.save(path)
    content, copy = path.read_bytes(), cykrr.load(path)
    assert sum(value.tobytes() in content for value in rows.flat) == 3 * kept
    assert sum(value.tobytes() in content for value in y) == (kept if kept == 30 else 0)
    assert_array_equal(copy.predict(rows), model.predict(rows))
    assert_allclose(copy.predict_interval(rows), model.predict_interval(rows))
    for name in ("effect", "std_error", "importance"):
        assert_allclose(copy.effects()[name], model.effects()[name])
    if kept < 30:
        with pytest.raises(ValueError, match="keep_rows=True"):
            copy.predict_std(rows)
    copy.save(path, keep_rows=True)
    assert_array_equal(cykrr.load(path).predict(rows), model.predict(rows))
    assert_allclose(cykrr.load(path).effects()["effect"], model.effects()["effect"])


def test_a_tuned_linear_file_gives_effects(path):
    model = cykrr.KRRModelCV("linear").fit(*sample(40))
    model.save(path)
    assert_array_equal(cykrr.load(path).effects()["std_error"], model.effects()["std_error"])


def test_a_model_with_too_few_rows_for_intervals_is_saved(path):
    KRRModel("linear", n_centers=2).fit(X[:1], [1]).save(path)
    assert cykrr.load(path).predict(X[0]) == pytest.approx(5 / 6)


def test_a_file_is_of_version_3_only_if_it_must_be(path):
    def header():
        model.save(path)
        with np.load(path) as file:
            return json.loads(file["header"].tobytes())

    model = KRRModel(encode=True).fit(pd.DataFrame({"shop": list("aabb")}), [1, 2, 3, 4])
    with np.load(FILES / "exact-v2.krr") as file:
        assert header()["params"].keys() == json.loads(file["header"].tobytes())["params"].keys()
    assert header()["version"] == 2
    model.partial_fit(pd.DataFrame({"shop": ["c"]}), [5])
    assert header()["version"] == 3


def test_a_precomputed_kernel_leaves_out_rows_of_weight_0(path):
    model = KRRModel("precomputed").fit(X @ X.T, Y, WEIGHTS)
    model.save(path)
    copy = cykrr.load(path)
    assert copy.X_fit_.shape == (5, 6)
    assert not copy.X_fit_[:, 3].any()
    assert_allclose(copy.predict(QUERIES @ X.T), model.predict(QUERIES @ X.T))
    assert_allclose(copy.loo_predict(), model.loo_predict()[WEIGHTS > 0])
