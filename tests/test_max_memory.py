"""`max_memory` is a promise, for any combination of inputs, settings and calls.

tracemalloc sees NumPy's arrays and the compiled core's scratch memory alike. CYKRR_TRIALS in the
environment asks for more combinations.
"""

import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.model_selection import TimeSeriesSplit

from cykrr import RBF, KRRModel, KRRModelCV, LinAlgError, Linear

LIMIT = 8e6
UNCOUNTED = 1.5e6  # Python's objects, and the tiles of two threads
COLUMN_BYTES = 3000  # of a frame's encoders
HARD = (100, 199, 239, 245, 400, 424)  # wide samples, large folds, many targets, weightless rows


def gaussian(A, B):
    return np.exp(-(np.square(A).sum(1)[:, None] + np.square(B).sum(1) - 2 * A @ B.T) / A.shape[1])


KERNELS = ["rbf", "laplacian", "poly", "linear", "linear", "cosine", "precomputed", gaussian]
KERNELS.append(RBF(columns=[0, 1]) + Linear())
SHAPES = [(300, 4), (900, 4), (1800, 3), (900, 200), (150, 3000), (40, 20_000), (12_000, 20)]
FORMS = {
    "array": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "frame": pd.DataFrame,
    "sparse": lambda X: csr_array(X * (X > 1.8)),
    "dense sparse": lambda X: csr_array(X * (X > 0.9)),
}
CALLS = {
    "predict": lambda model, Z: model.predict(Z),
    "std": lambda model, Z: model.predict_std(Z),
    "interval": lambda model, Z: model.predict_interval(Z),
    "gradient": lambda model, Z: model.predict_gradient(Z[:20]),
    "covariance": lambda model, Z: model.predict(Z[:100], return_cov=True),
    "loo": lambda model, Z: model.loo_predict(),
    "most_uncertain": lambda model, Z: model.most_uncertain(Z, 5),
    "effects": lambda model, Z: model.n_features_in_ < 30 and list(model.effects().values()),
}


def draw(seed):
    """A model, the arguments of its fit, and the name of a call to make afterwards."""
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    (n, d), kernel, form = pick(SHAPES), pick(KERNELS), pick(list(FORMS))
    centres = pick([None, None, 30, 300])
    if n > 3000 and kernel not in ("linear", "cosine"):  # an exact fit would be slow
        kernel, centres = "rbf", 30
    X = rng.normal(size=(n, d))
    y = np.sin(X[:, :3]) @ rng.normal(size=(3, pick([1, 1, 20]))) + rng.normal(0, 0.1, (n, 1))
    standardize = rng.random() < 0.4 and (kernel in ("rbf", "laplacian") or "sparse" not in form)
    if kernel is gaussian and "sparse" in form:  # each call would make its blocks dense
        form = "array"
    if kernel == "precomputed":
        X, form, centres, standardize = gaussian(X, X), "array", None, False
    settings = {
        "fit_intercept": rng.random() < 0.5,
        "standardize": standardize,
        "n_centers": centres,
        "max_memory": LIMIT,
        "n_threads": 2,
    }
    weights = rng.integers(0, 3, n) * 1.0 if rng.random() < 0.3 else None
    arguments = {"X": FORMS[form](X), "y": y, "sample_weight": weights}
    if rng.random() < 0.6:
        return KRRModel(kernel, **settings), arguments, pick(list(CALLS))
    folds = pick(["rows", 3, TimeSeriesSplit(4, test_size=9), "groups", "one large group"])
    if folds in ("groups", "one large group"):
        arguments["groups"] = np.arange(n).clip(0, n // 3 if "one" in folds else n) // 3
    if n > 300 or rng.random() < 0.5:  # the automatic search is the slower
        gammas = [1 / d] if kernel in ("rbf", "laplacian", "poly") else None
        settings |= {"gammas": gammas, "alphas": np.geomspace(0.1, 10, 4)}
    cv = None if isinstance(folds, str) else folds
    return KRRModelCV(kernel, cv=cv, **settings), arguments, pick(list(CALLS))


def size(values):
    """The bytes of a result, or of the model's own float64 copy of an argument."""
    if isinstance(values, tuple | list):
        return sum(map(size, values))
    return 16 * values.nnz if hasattr(values, "nnz") else 8 * np.size(values)


def excess(call, own):
    """The bytes that a call took beyond the limit, `own` and its result; and whether it ran."""
    tracemalloc.start()
    try:
        result = call()
    except MemoryError, LinAlgError:
        result = None
    except ValueError as error:
        assert "does not work with" in str(error) or "training rows" in str(error)  # noqa: PT017
        result = None
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak - LIMIT - UNCOUNTED - own - size(result), result is not None


def excesses(seed):
    model, arguments, call = draw(seed)
    X, y = arguments["X"], arguments["y"]
    # Its copies of X and y, its coefficients and weights, and a search's held-out predictions.
    own = size(X) + 4 * size(y) + COLUMN_BYTES * X.shape[1] * isinstance(X, pd.DataFrame)
    in_fit, is_fitted = excess(lambda: model.fit(**arguments), own)
    if not is_fitted:
        return in_fit, 0
    frame = size(X) * isinstance(X, pd.DataFrame)
    return in_fit, excess(lambda: CALLS[call](model, X), frame + size(y))[0]


@pytest.fixture(scope="module", autouse=True)
def _imported():
    """Modules that load on first use are not working memory."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)))
    KRRModelCV().fit(X, X[0]).predict_interval(X)


@pytest.mark.filterwarnings("ignore:the best")
@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("CYKRR_TRIALS", 60))), *HARD}))
def test_a_call_keeps_to_the_limit_or_is_refused(seed):
    assert max(excesses(seed)) <= 0
