"""scikit-learn."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

CHUNK_ROWS = 2_000


def model(kernel: str, alpha: Any, gamma: float | None = None) -> Any:
    if kernel == "matern":
        return KernelRidge(alpha, kernel=kernels.Matern(1 / gamma))
    return KernelRidge(alpha, kernel=kernel, gamma=gamma)


def search(gammas: Any, alphas: Any, n_jobs: int) -> Any:
    grid = {"gamma": gammas, "alpha": alphas}
    return GridSearchCV(
        KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error", n_jobs=n_jobs
    )


def nystroem(kernel: str, gamma: float, alpha: float, n_centers: int) -> Any:
    features = Nystroem(kernel, gamma=gamma, n_components=n_centers, random_state=0)
    return make_pipeline(features, Ridge(alpha, fit_intercept=False, copy_X=False))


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


class PerFeatureProcess:
    """A Gaussian process that learns its amplitude, its noise and one scale per feature."""

    def fit(self, X: Any, y: Any) -> Any:
        covariance = 1.0 * kernels.RBF(np.ones(X.shape[1])) + kernels.WhiteKernel(0.1)
        process = GaussianProcessRegressor(covariance, normalize_y=True)
        return make_pipeline(StandardScaler(), process).fit(X, y)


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
