"""The estimators in scikit-learn's own tools."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample
from sklearn.base import clone
from sklearn.feature_selection import RFE
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RANSACRegressor, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import cykrr
from cykrr import RBF, KRRModel, KRRModelCV

X, y = sample(60)
WEIGHTS = np.arange(60) % 4 + 0.1
GROUPS = np.arange(60) // 5


@parametrize_with_checks(
    [KRRModel(), KRRModelCV()],
    expected_failed_checks=lambda _: {"check_fit2d_predict1d": "a 1-D X is one row"},
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def weighted(model):
    model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    return make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)


def test_weights_are_routed_as_for_kernel_ridge(routing):
    ours, theirs = weighted(KRRModel()), weighted(KernelRidge(kernel="rbf"))
    scores = [cross_val_score(m, X, y, params={"sample_weight": WEIGHTS}) for m in (ours, theirs)]
    assert_allclose(*scores)
    plain = make_pipeline(StandardScaler(), KRRModel())
    assert GridSearchCV(plain, {"krrmodel__alpha": [1e3, 0.1]}).fit(X, y).best_index_ == 1
    with pytest.raises(ValueError, match="not explicitly set"):
        plain.fit(X, y, sample_weight=WEIGHTS)


def test_groups_reach_the_search(routing):
    model = KRRModelCV(gammas=[0.5], alphas=[0.1])
    expected = clone(model).fit(X, y, groups=GROUPS).best_error_
    assert make_pipeline(model).fit(X, y, groups=GROUPS)[-1].best_error_ == expected
    scores = cross_val_score(model, X, y, cv=GroupKFold(3), params={"groups": GROUPS})
    assert np.isfinite(scores).all()


def test_requests_are_checked(routing):
    with pytest.raises(TypeError, match="takes no 'groups'"):
        KRRModel().set_fit_request(groups=True)
    with (
        sklearn.config_context(enable_metadata_routing=False),
        pytest.raises(RuntimeError, match="enable_metadata_routing"),
    ):
        KRRModel().set_fit_request(sample_weight=True)


def test_ransac_finds_the_outlier():
    spoilt = y + 100 * (np.arange(60) == 7)
    search = RANSACRegressor(KRRModel(fit_intercept=True), min_samples=20, random_state=0)
    assert not search.fit(X, spoilt).inlier_mask_[7]


@pytest.mark.parametrize("targets", [None, 2])
def test_slopes_are_those_of_ridge(targets):
    rows, values = sample(60, 5, targets)
    model = KRRModel("linear", fit_intercept=True)
    assert_allclose(model.fit(rows, values).coef_, Ridge().fit(rows, values).coef_)
    assert_array_equal(*(RFE(m).fit(rows, values).ranking_ for m in (model, Ridge())))
    model.set_params(standardize=True).fit(rows, values)
    assert_allclose(model.coef_, model.predict_gradient(rows[0]))
    assert not hasattr(KRRModel().fit(rows, values), "coef_")


def test_feature_names_can_be_assigned_as_shap_does():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KRRModel().fit(frame, y)
    other = copy.deepcopy(model)
    other.feature_names_in_ = None
    assert_array_equal(other.predict(X), model.predict(frame))
    other.feature_names_in_ = list("cba")
    assert_array_equal(other.predict(frame), model.predict(X[:, ::-1]))


def test_an_unfitted_model_raises_both_libraries_errors():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        KRRModel().predict(X)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), cykrr.NotFittedError)


@pytest.mark.parametrize("option", ["return_std", "return_cov"])
@pytest.mark.parametrize("targets", [None, 2])
def test_uncertainty_passes_through_a_pipeline_as_a_gaussian_process_gives_it(option, targets):
    rows, values = sample(40, 3, targets)
    theirs = GaussianProcessRegressor(kernels.RBF(1.5), alpha=0.1, optimizer=None)
    (mean, spread), expected = (
        make_pipeline(StandardScaler(), model)
        .fit(rows, values)
        .predict(X[:7] + 1, **{option: True})
        for model in (KRRModel(RBF(lengthscale=1.5), 0.1), theirs)
    )
    variance = (values * theirs.alpha_).mean(axis=0)  # ours estimates it; theirs takes 1
    assert_allclose(mean, expected[0])
    assert_allclose(spread, expected[1] * variance ** (0.5 if option == "return_std" else 1))


@pytest.mark.parametrize("n_centers", [None, 1])
def test_a_white_kernel_is_not_lost_in_silence(n_centers):
    model = KRRModel(kernels.RBF() + kernels.WhiteKernel(1.0), 1e-9, n_centers=n_centers)
    with pytest.raises(ValueError, match="alpha"):
        model.fit([[0], [1]], [1, 2])
    fitted = KRRModel(kernels.RBF(), 1.0).fit([[0], [1]], [1, 2])
    assert fitted.predict([0]) == pytest.approx(0.78334, abs=1e-5)


def test_a_precomputed_kernel_is_tuned_like_its_features():
    given, computed = (
        KRRModelCV("precomputed").fit(RBF()(X), y),
        KRRModelCV(RBF(gamma=1 / 3)).fit(X, y),
    )
    assert given.best_error_ == pytest.approx(computed.best_error_)


def test_an_encoding_that_keeps_the_width_misreads_no_array_and_survives_new_names():
    frame = pd.DataFrame({"id": np.arange(60), "a": X[:, 0], "b": X[:, 1]})
    frame.loc[3, "b"] = np.nan
    model = KRRModel(encode=True).fit(frame, y)
    expected = model.predict(frame)
    model.feature_names_in_ = None
    with pytest.raises(ValueError, match="must be a data frame"):
        model.predict(frame.to_numpy()[4:])
    model.feature_names_in_ = list("pqr")
    assert_array_equal(model.predict(frame.set_axis(list("pqr"), axis=1)), expected)


@pytest.mark.parametrize("seed", [None, np.random.default_rng(0)])
def test_the_best_parameters_hold_the_seed_that_was_drawn(seed):
    model = KRRModelCV(gammas=[1], alphas=[0.1], n_centers=10, random_state=seed).fit(X, y)
    assert_allclose(KRRModel(**model.best_params_).fit(X, y).predict(X), model.predict(X))
