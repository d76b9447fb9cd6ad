"""CatBoost, with default settings."""

import os
from typing import Any, Self

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.pipeline import make_pipeline

from .sklearn import TEXT, dummies

# It takes every core by default, and does not read OpenMP's limit by itself.
THREADS = int(os.getenv("OMP_NUM_THREADS", "-1"))
SETTINGS = {"verbose": 0, "allow_writing_files": False, "thread_count": THREADS}


def on_arrays(**_: Any) -> Any:
    return CatBoostRegressor(**SETTINGS)


def on_dummies() -> Any:
    return make_pipeline(dummies(), on_arrays())


class Regressor:
    """A frame's text goes to CatBoost's own support for categories."""

    kind = CatBoostRegressor

    def __init__(self, **settings: Any) -> None:
        self.settings = SETTINGS | settings

    def fit(self, X: Any, y: Any) -> Self:
        self.text = TEXT(X)
        self.model = self.kind(cat_features=self.text, **self.settings).fit(self._filled(X), y)
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(self._filled(X)).ravel()

    def _filled(self, X: Any) -> Any:
        """It refuses a blank among categories."""
        return X.astype(dict.fromkeys(self.text, object)).fillna(dict.fromkeys(self.text, ""))


class Classifier(Regressor):
    kind = CatBoostClassifier

    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self._filled(X))


class Quantiles:
    """One model for each quantile."""

    def __init__(self, quantiles: list[float]) -> None:
        self.models = {q: Regressor(loss_function=f"Quantile:alpha={q}") for q in quantiles}

    def fit(self, X: Any, y: Any) -> Self:
        for model in self.models.values():
            model.fit(X, y)
        return self

    def predict_quantiles(self, X: Any, quantiles: list[float]) -> Any:
        return np.column_stack([self.models[q].predict(X) for q in quantiles])
