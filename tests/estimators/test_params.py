"""KRRModel inside scikit-learn's tools."""

import pytest
from numpy.testing import assert_allclose
from reference import sample
from sklearn.base import clone, is_regressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cykrr import RBF, KRRModel, Matern

X, y = sample()


def test_clone_copies_the_parameters_and_not_the_fit():
    model = KRRModel(Matern(0.5), 0.1, standardize=True).fit(X, y)
    assert is_regressor(model)
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "dual_coef_")


def test_repr_shows_what_was_changed():
    assert repr(KRRModel(RBF(gamma=2), 0.1)) == "KRRModel(kernel=RBF(gamma=2.0), alpha=0.1)"


def test_set_params_reaches_into_a_kernel():
    model = KRRModel().set_params(kernel__lengthscale=2, kernel__nu=2.5, kernel=Matern(gamma=9))
    assert model.kernel == Matern(2.5, gamma=0.5)


@pytest.mark.parametrize(
    ("kernel", "name"), [("rbf", "degree"), ("rbf", "kernel__gamma"), (RBF(), "kernel__degree")]
)
def test_set_params_refuses_an_unknown_name(kernel, name):
    with pytest.raises(ValueError, match=name.removeprefix("kernel__")):
        KRRModel(kernel).set_params(**{name: 1})


def test_pipeline():
    pipeline = make_pipeline(StandardScaler(), KRRModel()).fit(X, y)
    assert_allclose(pipeline.predict(X), KRRModel(standardize=True).fit(X, y).predict(X))


def test_grid_search():
    grid = {"gamma": [0.1, 1], "alpha": [0.01, 1]}
    ours, theirs = (
        GridSearchCV(model, grid, cv=3).fit(X, y, sample_weight=X[:, 0]).cv_results_
        for model in (KRRModel(), KernelRidge(kernel="rbf"))
    )
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


def test_cross_validation_slices_a_precomputed_kernel_both_ways():
    found = cross_val_score(KRRModel("precomputed"), RBF()(X), y)
    assert_allclose(found, cross_val_score(KRRModel(), X, y))
