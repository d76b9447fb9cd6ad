import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import cykrr
from cykrr import RBF, KRRModel, Laplacian, Linear, Matern, Power, Warp
from cykrr._runtime.run import Run

BLEND = 0.7 * Matern(1.5, gamma=[0.8, 0.5, 0.05]) + 0.1 * Laplacian(gamma=[0.3, 0.2, 0.02])
PLAIN = {"kernel": BLEND, "alpha": 0.02, "fit_intercept": True}


def draw(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    return X, 5 + np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=count)


X, Y = draw(1500)
X_NEW, Y_NEW = draw(1000, seed=1)


def neighbours_of(model, x):
    state = model._state
    leaves = state.terms.leaves
    with Run() as run:
        return leaves.around(leaves.tree.homes(state.space.encode(x[None])), run)[0]


def rmse(model):
    return np.sqrt(np.mean((model.predict(X_NEW) - Y_NEW) ** 2))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("alpha", "tolerance"), [([1e-4, 3e-4], 1e-8), (0.05, 2e-4)])
@pytest.mark.parametrize(
    "kernel", [BLEND, RBF(gamma=2, columns=[1, 0]), Laplacian() + Linear(), RBF() * Matern()]
)
def test_a_row_gets_the_exact_fit_to_its_neighbours(kernel, alpha, tolerance, intercept):
    y, weights = np.c_[Y, X[:, 0]], np.random.default_rng(0).integers(3, size=len(Y))
    params = {"kernel": kernel, "alpha": alpha, "fit_intercept": intercept}
    model = KRRModel(**params, n_neighbors=70).fit(X, y, weights)
    together = model.predict(X_NEW[:50])
    for x, found in zip(X_NEW[:3], together, strict=False):
        rows = neighbours_of(model, x)
        assert len(set(rows)) == 70
        assert weights[rows].all()
        exact = KRRModel(**params).fit(X[rows], y[rows], weights[rows])
        assert_allclose(found, exact.predict(x), atol=tolerance)
        assert_allclose(model.predict_gradient(x), exact.predict_gradient(x), atol=10 * tolerance)


def test_neighbours_correct_what_the_centres_leave():
    far = KRRModel(**PLAIN, n_centers=8).fit(X, Y)
    both = KRRModel(**PLAIN, n_centers=8, n_neighbors=60).fit(X, Y)
    rows = neighbours_of(both, X_NEW[0])
    near = KRRModel(**PLAIN).fit(X[rows], Y[rows] - far.predict(X[rows]))
    assert_allclose(
        both.predict(X_NEW[0]), far.predict(X_NEW[0]) + near.predict(X_NEW[0]), atol=1e-4
    )


def test_the_error_is_close_to_the_exact_fits_in_the_kernels_own_lengths():
    exact = KRRModel(**PLAIN).fit(X, Y)
    near = KRRModel(RBF(gamma=[1, 0.2, 0]), 0.02, fit_intercept=True, n_neighbors=200)
    near.fit(X * [1, 1, 1e9], Y)
    assert np.sqrt(np.mean((near.predict(X_NEW * [1, 1, 1e9]) - Y_NEW) ** 2)) < 1.05 * rmse(exact)
    misses = (
        m.predict(X_NEW) - Y_NEW for m in (KRRModel(**PLAIN, n_neighbors=200).fit(X, Y), exact)
    )
    assert np.divide(*(np.abs(each).mean() for each in misses)) < 1.03
    assert rmse(KRRModel(**PLAIN, n_neighbors=len(X)).fit(X, Y)) == rmse(exact)


def test_a_leaf_beside_a_gap_sees_across_it():
    x = np.r_[np.linspace(0, 1, 1000), np.linspace(2, 3, 1000)][:, None]
    model = KRRModel(Laplacian(gamma=0.1), 1e-6, n_neighbors=200).fit(x, x[:, 0])
    assert_allclose(model.predict([[1.3], [1.7]]), [1.3, 1.7], atol=0.01)


def test_a_prediction_depends_on_neither_the_batch_nor_the_threads():
    together = KRRModel(**PLAIN, n_neighbors=100, n_threads=3).fit(X, Y).predict(X_NEW)
    model = KRRModel(**PLAIN, n_neighbors=100, n_threads=1).fit(X, Y)
    assert_allclose([model.predict(x) for x in X_NEW[:20]], together[:20], rtol=1e-13)


@pytest.mark.parametrize("size", [1, 2, 7, 33])
def test_copies_and_extreme_values_need_no_alpha(size):
    rows = np.repeat(X[:10], 40, axis=0) * [1e100, 1, 0]
    model = KRRModel(alpha=0, n_neighbors=size).fit(rows, np.repeat(Y[:10], 40) * 1e200)
    found = model.predict(rows[::40]) / 1e200
    assert np.all(np.isclose(found, Y[:10]) | (found == 0))


def test_leave_one_out_omits_the_row_from_its_neighbours():
    model = KRRModel(**PLAIN, n_neighbors=60).fit(X, Y)
    for row, found in enumerate(model.loo_predict()[:4]):
        rows = np.setdiff1d(neighbours_of(model, X[row]), row)
        assert_allclose(found, KRRModel(**PLAIN).fit(X[rows], Y[rows]).predict(X[row]), atol=1e-4)


@pytest.mark.parametrize(("centres", "copies"), [(None, 1), (30, 1), (None, 3)])
def test_intervals_cover_new_rows(centres, copies):
    model = KRRModel(**PLAIN, n_neighbors=100, n_centers=centres)
    low, high = model.fit(X.repeat(copies, axis=0), Y.repeat(copies)).predict_interval(X_NEW)
    assert 0.87 < np.mean((low < Y_NEW) & (high > Y_NEW)) < 0.93


def test_deviations_effects_and_uncertain_rows_follow_the_exact_models():
    exact, near = (KRRModel(**PLAIN, n_neighbors=k).fit(X, Y) for k in (None, 300))
    ratios = near.predict_std(X_NEW) / exact.predict_std(X_NEW)
    assert 0.85 < ratios.min() < np.quantile(ratios, 0.98) < 1.15  # fewer rows know less of a tail
    found, expected = near.effects(), exact.effects()
    assert np.all(abs(found["effect"] - expected["effect"]) < 2 * expected["std_error"])
    assert_allclose(found["std_error"], expected["std_error"], rtol=0.3)
    assert_allclose(found["importance"], expected["importance"], atol=0.05)
    chosen = near.most_uncertain(X_NEW.repeat(2, axis=0), 4) // 2
    assert len(set(chosen)) == 4
    assert chosen[0] == exact.most_uncertain(X_NEW, 1)[0]


def test_a_slope_does_not_step_between_leaves():
    rng = np.random.default_rng(0)
    x = rng.integers(20, size=(600, 1)).astype(float)  # so that planes pass through rows
    model = KRRModel(gamma=0.02, alpha=0.01, n_neighbors=60).fit(x, x[:, 0] + rng.normal(size=600))
    assert_allclose(model.effects()["effect"], model.predict_gradient(x).mean(), rtol=0.01)


@pytest.mark.parametrize("centres", [None, 20])
def test_files_pickles_and_growth_give_the_same_model(centres, tmp_path):
    warp, weights = Warp([0], [0], [1], [1], [0.5]), np.arange(len(Y)) % 5
    params = PLAIN | {"warp": warp, "target_transform": Power(0.5), "n_centers": centres}
    model = KRRModel(**params, n_neighbors=80).fit(X, Y, weights)
    model.save(tmp_path / "model.npz")
    loaded = cykrr.load(tmp_path / "model.npz")
    assert loaded.n_neighbors == 80
    assert_array_equal(loaded.X_fit_, X[weights > 0])
    grown = KRRModel(**params, n_neighbors=80).fit(X[:50], Y[:50], weights[:50])
    grown.partial_fit(X[50:], Y[50:], weights[50:])
    for other in (loaded, pickle.loads(pickle.dumps(model)), grown):
        assert_allclose(other.predict(X_NEW), model.predict(X_NEW), rtol=1e-12)
        assert_allclose(other.predict_interval(X_NEW[:9]), model.predict_interval(X_NEW[:9]))


def test_what_cannot_work_names_its_remedy():
    model = KRRModel(n_neighbors=50).fit(X, Y)
    with pytest.raises(AttributeError, match="n_neighbors=None"):
        _ = model.dual_coef_
    with pytest.raises(ValueError, match="Use return_std"):
        model.sample_y(X_NEW[:2])
    with pytest.raises(ValueError, match="toarray"):
        model.fit(csr_array(X), Y)
    with pytest.raises(ValueError, match="n_neighbors must be a positive integer"):
        KRRModel(n_neighbors=0).fit(X, Y)
    for kernel in ("linear", "polynomial", lambda A, B: A @ B.T):
        with pytest.raises(ValueError, match="Use n_centers"):
            KRRModel(kernel, n_neighbors=50).fit(X, Y)
    assert_allclose(model.predict(csr_array(X_NEW)), model.predict(X_NEW))
