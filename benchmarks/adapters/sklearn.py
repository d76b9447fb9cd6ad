"""scikit-learn."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.stats import norm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC

NUMBERS = make_column_selector(dtype_include="number")
TEXT = make_column_selector(dtype_exclude="number")
MOST_DUMMIES = 70  # for one column
FEWEST_ROWS = 5  # of a category that gets a dummy of its own
MOST_CATEGORIES = 255  # HistGradientBoosting's limit
CHUNK_ROWS = 2_000
RESTARTS = 5


def model(kernel: str, alpha: Any, gamma: float | None = None) -> Any:
    if kernel == "matern":
        return KernelRidge(alpha, kernel=kernels.Matern(1 / gamma))
    return KernelRidge(alpha, kernel=kernel, gamma=gamma)


def search(gammas: Any, alphas: Any) -> Any:
    grid = {"gamma": gammas, "alpha": alphas}
    return GridSearchCV(
        KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error", n_jobs=-1
    )


def nystroem(kernel: str, gamma: float, alpha: float, n_centers: int) -> Any:
    features = Nystroem(kernel, gamma=gamma, n_components=n_centers, random_state=0)
    return make_pipeline(features, Ridge(alpha, fit_intercept=False, copy_X=False))


def forest() -> Any:
    return RandomForestRegressor(n_jobs=-1, random_state=0)


def encoder() -> Any:
    numbers = SimpleImputer(strategy="median", add_indicator=True)
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((numbers, NUMBERS), (text, TEXT)).fit_transform


def dummies(*scalers: Any) -> Any:
    """A frame as an array: numbers with medians in their blanks, and dummies for text."""
    numbers = make_pipeline(SimpleImputer(strategy="median"), *scalers)
    text = OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        min_frequency=FEWEST_ROWS,
        max_categories=MOST_DUMMIES,
        sparse_output=False,
    )
    return make_column_transformer((numbers, NUMBERS), (text, TEXT))


class Boosting:
    """HistGradientBoosting, with its own support for categories and blanks."""

    def fit(self, X: Any, y: Any) -> Self:
        codes = OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=MOST_CATEGORIES
        )
        numbers = NUMBERS(X.dropna(axis=1, how="all"))
        columns = make_column_transformer((codes, TEXT), ("passthrough", numbers))
        is_text = np.arange(len(TEXT(X)) + len(numbers)) < len(TEXT(X))
        trees = HistGradientBoostingRegressor(categorical_features=is_text, random_state=0)
        self.predict = make_pipeline(columns, trees).fit(X, y).predict
        return self


class TunedSVC:
    """Five values each of C and gamma, by five folds on all cores."""

    def fit(self, X: Any, y: Any) -> Self:
        columns = dummies(StandardScaler())
        X = columns.fit_transform(X)
        gammas = np.array([0.01, 0.1, 0.3, 1, 10]) / X.shape[1]
        grid = {"C": np.geomspace(0.1, 1000, 5), "gamma": gammas}
        best = GridSearchCV(SVC(), grid, n_jobs=-1).fit(X, y)
        self.predict = lambda Z: best.predict(columns.transform(Z))
        return self


class Summed:
    """KernelRidge on the sum of precomputed kernels."""

    def __init__(self, parts: dict[str, float], alpha: float) -> None:
        self.parts, self.model = parts, KernelRidge(alpha, kernel="precomputed")

    def fit(self, X: Any, y: Any) -> Self:
        self.X = X
        self.model.fit(self._kernel(X), y)
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(self._kernel(X))

    def _kernel(self, X: Any) -> Any:
        return sum(pairwise_kernels(X, self.X, name, gamma=g) for name, g in self.parts.items())


class FixedProcess:
    """A Gaussian process with given parameters, for its standard deviations."""

    def __init__(self, kernel: str, gamma: float, alpha: float) -> None:
        covariance = kernels.RBF((2 * gamma) ** -0.5) + kernels.WhiteKernel(alpha)
        self.process = GaussianProcessRegressor(covariance, alpha=0, optimizer=None)

    def fit(self, X: Any, y: Any) -> Any:
        self.process.fit(X, y)
        return self

    def predict_std(self, X: Any) -> Any:
        return self.process.predict(X, return_std=True)[1]


class TunedProcess:
    """A Gaussian process that learns its amplitude, its noise and one scale per feature."""

    def __init__(self, **_: Any) -> None:
        pass

    def fit(self, X: Any, y: Any) -> Self:
        covariance = 1.0 * kernels.RBF(np.ones(X.shape[1])) + kernels.WhiteKernel(0.1)
        self.predict = GaussianProcessRegressor(covariance, normalize_y=True).fit(X, y).predict
        return self

    def predict_interval(self, X: Any, coverage: float) -> tuple[Any, Any]:
        return norm.interval(coverage, *self.predict(X, return_std=True))


class Emulator(TunedProcess):
    """The same without noise, on standardised inputs, and from several starts."""

    def __init__(self, nu: float) -> None:
        self.kernel = kernels.RBF if nu == np.inf else partial(kernels.Matern, nu=nu)

    def fit(self, X: Any, y: Any) -> Self:
        process = GaussianProcessRegressor(
            1.0 * self.kernel(np.ones(X.shape[1]), (1e-2, 1e3)),
            n_restarts_optimizer=RESTARTS,
            normalize_y=True,
            random_state=0,
        )
        self.predict = make_pipeline(StandardScaler(), process).fit(X, y).predict
        return self


class TableScript:
    """What one would write in place of the command line: pandas in chunks around KernelRidge."""

    def __init__(self, **settings: Any) -> None:
        self.model = model(**settings)

    def fit(self, table: Path, saved: Path) -> None:
        import pandas as pd

        rows = pd.read_csv(table)
        saved.write_bytes(pickle.dumps(self.model.fit(rows.drop(columns="y").values, rows["y"])))

    def predict(self, saved: Path, table: Path, out: Path) -> None:
        import pandas as pd

        fitted = pickle.loads(saved.read_bytes())
        chunks = pd.read_csv(table, chunksize=CHUNK_ROWS)
        predicted = np.concatenate([fitted.predict(c.drop(columns="y").values) for c in chunks])
        pd.DataFrame({"prediction": predicted}).to_csv(out, index=False)
