"""CatBoost, with default settings."""

from typing import Any, Self

from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.pipeline import make_pipeline

from .sklearn import TEXT, dummies

QUIET = {"verbose": 0, "allow_writing_files": False}


def on_arrays(**_: Any) -> Any:
    return CatBoostRegressor(**QUIET)


def on_dummies() -> Any:
    return make_pipeline(dummies(), on_arrays())


class Regressor:
    """A frame's text goes to CatBoost's own support for categories."""

    kind = CatBoostRegressor

    def fit(self, X: Any, y: Any) -> Self:
        self.text = TEXT(X)
        self.model = self.kind(cat_features=self.text, **QUIET).fit(self._filled(X), y)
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
