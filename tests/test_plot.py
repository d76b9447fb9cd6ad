import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from cykrr import RBF, KRRModel, KRRModelCV, NotFittedError, datasets, plot

X, y, *_ = datasets.load_demo()


@pytest.fixture
def ax():
    axes = Figure().add_subplot()
    yield axes
    axes.figure.savefig(io.BytesIO(), dpi=30)


@pytest.mark.parametrize(
    "settings",
    [
        {"per_feature": False},
        {"gammas": [0.01, 0.05, 1], "alphas": [0, 1e-4, 1]},
        {"kernel": ["linear", "matern"], "per_feature": False},
    ],
)
def test_the_winner_is_marked_on_the_surface(settings, ax):
    model = KRRModelCV(**settings).fit(X, y)
    assert plot.error_surface(model, ax) is ax
    assert ax.lines[-1].get_xydata()[0] == pytest.approx([model.gamma_, model.alpha_])
    assert min(mesh.get_array().min() for mesh in ax.collections) <= 1.001 * model.best_error_


@pytest.mark.parametrize(
    "settings",
    [{"kernel": "linear"}, {"alphas": [0], "gammas": [1]}, {"kernel": RBF(gamma=[1] * 5)}],
)
def test_one_kernel_gets_a_curve(settings, ax):
    model = KRRModelCV(**settings).fit(X, y)
    plot.error_surface(model, ax)
    assert ax.lines[-1].get_xydata()[0] == pytest.approx([model.alpha_, model.best_error_], 0.05)


def test_effects_are_drawn_by_importance_with_names_as_text(ax):
    frame = pd.DataFrame(X[:, :2], columns=["$a$", "b"])
    model = KRRModel("linear", 1e-6).fit(frame, X[:, 0] + 3 * X[:, 1])
    plot.effects(model, ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "$a$"]
    assert ax.lines[0].get_xdata() == pytest.approx([3, 1], 1e-4)


def test_predictions_with_intervals_gaps_and_a_name_like_mathtext(ax):
    actual, predicted = pd.Series([1, 2, 3], name=r"$\price{$"), np.array([1.5, np.nan, 3])
    assert plot.predicted_vs_actual(actual, predicted, (predicted - 0.1, predicted + 1), ax) is ax
    bars, points = ax.collections
    assert points.get_offsets().tolist() == [[1, 1.5], [3, 3]]
    assert bars.get_label().endswith("50%")
    assert ax.get_xlabel() == r"actual $\price{$"


def test_bad_input():
    with pytest.raises(ValueError, match="shapes must be the same"):
        plot.predicted_vs_actual(y, y[:, None])
    with pytest.raises(TypeError, match="KRRModelCV"):
        plot.error_surface(KRRModel())
    with pytest.raises(NotFittedError):
        plot.error_surface(KRRModelCV())
