import logging
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample
from scipy.sparse import csr_array

import cykrr
from cykrr import RBF, KRRModel, LinAlgError, NotFittedError, metrics

X, y = sample()
DUPLICATES = [[0], [0], [1]], [1, 3, 5]


def column(*values):
    return np.array(values, dtype=float)[:, None]


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_two_rows():
    rows = [[1, 2, 3], [0.1, 0.2, 0.3]]
    model = KRRModel(RBF(lengthscale=1.0), 1.0).fit(rows, [0.9, 0.6])
    assert_allclose(model.predict(rows), [0.450515843950, 0.300774880407], rtol=1e-11)


def test_the_demo_data():
    X_train, y_train, X_test, y_test = cykrr.datasets.load_demo()
    model = KRRModel(gamma=0.1, alpha=0.001, solver="lu").fit(X_train, y_train)
    train, test = (y_train, model.predict(X_train)), (y_test, model.predict(X_test))
    found = [metric(*pair) for metric in (metrics.accuracy, metrics.rmse) for pair in (train, test)]
    assert_allclose(found, [1, 0.8, 0.0030, 0.0308], atol=5e-5)
    assert round(model.predict([0.5, -0.5, 0.5, -0.5, 0.5]), 4) == 0.0878


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("targets", [(), (1,), (2,)])
@pytest.mark.parametrize(
    ("queries", "rows"), [(X[0], ()), (X[:0], (0,)), (X[:1], (1,)), (X, (30,))]
)
def test_results_are_shaped_like_y(queries, rows, targets, kernel):
    model = KRRModel(kernel).fit(X, np.resize(y, (30, *targets)).astype(np.float32))
    results = [model.predict(queries), model.predict_std(queries), *model.predict_interval(queries)]
    assert {(each.shape, each.dtype.name) for each in results} == {(rows + targets, "float64")}
    assert model.predict_gradient(queries).shape == (*rows, *targets, 3)
    assert model.loo_predict().shape == model.dual_coef_.shape == (30, *targets)
    assert np.shape(model.intercept_) == targets


def test_attributes_give_the_predictions():
    model = KRRModel(fit_intercept=True).fit(X, y, np.arange(30))
    by_hand = model.kernel_(X + 1, model.X_fit_) @ model.dual_coef_ + model.intercept_
    assert_allclose(model.predict(X + 1), by_hand)
    assert model.n_features_in_ == 3
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(KRRModel(standardize=True).fit(X, y).X_fit_, X)


def test_the_model_shares_no_memory_with_the_caller():
    rows, targets, weights = column(0, 1, 2), np.array([1.0, 3, 2]), np.ones(3)
    model = KRRModel(gamma=1).fit(rows, targets, weights)
    held_out = KRRModel(gamma=1).fit(rows, targets).loo_predict()
    for array in (rows, targets, weights, model.dual_coef_):
        array += 5
    assert model.predict([1]) == pytest.approx(1.6852468805, abs=1e-10)
    assert_allclose(model.loo_predict(), held_out)
    assert not model.X_fit_.flags.writeable


def test_a_callable_may_write_to_its_arguments():
    def careless(A, B):
        A *= 2
        return A @ B.T / 2

    assert_allclose(
        KRRModel(careless).fit(X, y).predict(X), KRRModel("linear").fit(X, y).predict(X)
    )


def test_linear_with_large_features_and_a_tiny_alpha():
    model = KRRModel("linear", 1e-10).fit(1e4 * column(1, 2, 3, 4, 5), [1, 2, 3, 4, 6])
    assert model.predict([6e4]) == pytest.approx(72 / 11, rel=1e-13)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_linear_with_an_intercept(offset):
    model = KRRModel("linear", fit_intercept=True).fit(offset + column(0, 1, 2), [100, 101, 102])
    assert_allclose(model.predict(offset + column(0, 3)), [301 / 3, 307 / 3], rtol=1e-8)


def test_a_precomputed_kernel_is_not_copied_again_for_a_zero_weight():
    rows, targets = sample(2000)
    K, weights = RBF(gamma=0.1)(rows), np.arange(2000) > 0
    model = KRRModel("precomputed", solver="lowrank_cg", max_memory="8MB")
    assert peak_bytes(lambda: model.fit(K, targets, weights)) < K.nbytes + 16e6
    assert_allclose(model.predict(K), KRRModel(gamma=0.1).fit(rows[1:], targets[1:]).predict(rows))


def test_linear_with_weights():
    rows, model = column(1, 2, 3), KRRModel("linear")
    assert model.fit(rows, [1, 3, 100], [2, 1, 0]).predict([1]) == pytest.approx(8 / 7)
    assert_allclose(model.fit(rows, [1, 3, 2], [2, 1, 1]).loo_predict(), [6 / 7, 4 / 3, 24 / 7])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_weights_that_decay_to_subnormals(kernel):
    weights = np.r_[np.ones(25), 1e-20, 1e-100, 1e-300, 1e-310, 5e-324]
    model = KRRModel(kernel, fit_intercept=True)
    expected = model.fit(X, y, weights.round()).loo_predict()
    assert_allclose(model.fit(X, y, weights).loo_predict(), expected)


def test_an_indefinite_matrix_is_solved_by_lu():
    model = KRRModel("precomputed", 0.5).fit([[0, 1], [1, 0]], [1, 2])
    assert_allclose(model.dual_coef_, [2, 0], atol=1e-15)
    assert model.fit_report_.solver == "lu"


def test_a_precomputed_matrix_must_be_symmetric_up_to_rounding():
    model = KRRModel("precomputed")
    with pytest.raises(ValueError, match="not symmetric"):
        model.fit([[1, 0.9], [0, 1]], [1, 2])
    with pytest.raises(ValueError, match="must be square"):
        model.fit(X, y)
    assert_allclose(model.fit([[1, 0.5 + 1e-9], [0.5, 1]], [2.5, 2.5]).dual_coef_, 1)


@pytest.mark.parametrize("solver", ["auto", "lu", "cholesky", "mixed_cg", "lowrank_cg"])
def test_a_singular_system_names_its_cause(solver):
    with pytest.raises(LinAlgError, match="duplicate rows") as caught:
        KRRModel(alpha=0, gamma=1, solver=solver).fit(*DUPLICATES)
    assert isinstance(caught.value, np.linalg.LinAlgError)
    assert isinstance(caught.value, cykrr.KRRFitError)


@pytest.mark.parametrize("kernel", ["poly", "linear"])
def test_overflow_is_an_error(kernel):
    with pytest.raises(ValueError, match="too large"):
        KRRModel(kernel).fit(column(1e200, 2e200), [1, 2])


def test_overflow_is_an_error_at_predict():
    with pytest.raises(ValueError, match="too large"):
        KRRModel("poly").fit(column(1, 2), [1, 2]).predict([1e200])


def test_a_failed_fit_leaves_the_earlier_one():
    model = KRRModel(alpha=0, gamma=5).fit(X, y)
    with pytest.raises(LinAlgError):
        model.set_params(gamma=1).fit(*DUPLICATES)
    assert_allclose(model.predict(X), y)


def test_a_refit_forgets_the_earlier_factor():
    model = KRRModel().fit(X[:10], y[:10])
    model.predict_std(X)
    assert_array_equal(model.fit(X, y).predict_std(X), KRRModel().fit(X, y).predict_std(X))


@pytest.mark.parametrize(
    "use", [lambda m: m.predict(X), lambda m: m.loo_predict(), lambda m: m.dual_coef_]
)
def test_use_before_fit(use):
    with pytest.raises(NotFittedError, match=r"call fit\(X, y\) first") as caught:
        use(KRRModel())
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, AttributeError)


def test_success_and_failure_are_logged(caplog):
    with caplog.at_level(logging.INFO, "cykrr"):
        KRRModel().fit(X, y)
        with pytest.raises(ValueError, match="Shape mismatch"):
            KRRModel().fit(X, y[1:])
    assert [(r.name, r.levelname) for r in caplog.records] == [
        ("cykrr", "INFO"),
        ("cykrr", "ERROR"),
    ]
    assert "30 rows" in caplog.messages[0]
    assert "Shape mismatch" in caplog.messages[1]


def test_a_pickle_is_small_and_complete():
    model = KRRModel(fit_intercept=True, standardize=True).fit(*sample(2000))
    std = model.predict_std(X)
    pickled = pickle.dumps(model)
    assert len(pickled) < 110_000
    copy = pickle.loads(pickled)
    assert_array_equal(copy.predict(X), model.predict(X))
    assert_array_equal(copy.predict_std(X), std)


def test_prediction_stores_neither_the_cross_matrix_nor_a_copy_of_the_queries():
    model, queries = KRRModel().fit(*sample(100, 50)), np.broadcast_to(np.ones(50), (300_000, 50))
    assert peak_bytes(lambda: model.predict(queries)) < 40e6  # either would take over 100 MB


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear", "cosine"])
def test_wide_sparse_rows_stay_sparse(kernel):
    narrow, targets = sample(200, 5)
    wide = csr_array((narrow.ravel(), np.tile(np.arange(5) * 20_000, 200), np.arange(201) * 5))
    wide.resize(200, 100_000)
    model = KRRModel(kernel, gamma=0.5 if kernel in ("rbf", "laplacian") else None)
    assert peak_bytes(lambda: model.fit(wide, targets).predict(wide)) < 16e6  # a tenth of dense
    assert_allclose(model.predict(wide), model.fit(narrow, targets).predict(narrow))
