"""Classification by one tuned regression for all classes, with calibrated probabilities."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.special import softmax
lazy from sklearn.utils import ClassifierTags

from cykrr._data.classes import Classes, as_class_labels
from cykrr._data.validation import as_floats, as_weights, is_dask
from cykrr._data.warp import Warp
from cykrr._estimators.attributes import not_fitted
from cykrr._estimators.base import Regressor
from cykrr._estimators.class_splits import check_hidden, class_splits
from cykrr._estimators.cv import KernelLike, KRRModelCV, Switch
from cykrr._estimators.params import Params
from cykrr._estimators.probabilities import Link
from cykrr._fitted import storage
from cykrr._types import Array, FilePath, Index, Seed, TableLike
from cykrr.errors import ShapeMismatchError
from cykrr.kernels import PerTargetSum

ROWS_PER_SCALE = 10  # of the rarest class; logistic regression asks as many for each slope
SLIGHT = 0.03  # of the log loss: so small an allowance for tuning is not worth two more searches


class Fitted(NamedTuple):
    regression: Regressor
    classes: Classes
    link: Link


def _of_regression(name: str, summary: str) -> property:
    return property(lambda self: getattr(self._state.regression, name), doc=summary)


class KRRClassifierCV(Params):
    """A classifier that tunes itself, and gives calibrated probabilities.

    It fits `KRRModelCV` to targets of 1 for a row's class and -1 for the others. A softmax, fitted
    to that search's held-out values, turns the values into probabilities.

    Parameters
    ----------
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows; "balanced" gives each class the same total.
        The probabilities are then those of a population with these weights.
    kernel, gammas, alphas, cv, scoring, pct_close, per_feature, alpha_per_target, fit_intercept, \
standardize, encode, warp, solver, n_centers, max_memory, n_threads, random_state, progress
        As for `KRRModelCV`. `scoring` applies to the targets of ±1.

    Examples
    --------
    >>> import numpy as np
    >>> from cykrr import KRRClassifierCV
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> y = np.where(np.hypot(*X.T) < 1, "inside", "outside")
    >>> model = KRRClassifierCV().fit(X, y)
    >>> model.predict([[0, 0], [2, 1]]).tolist()
    ['inside', 'outside']
    >>> model.predict_proba([[0, 0]]).round(1).tolist()
    [[1.0, 0.0]]
    """

    _fitted: Fitted | None = None

    def __init__(
        self,
        kernel: KernelLike | Sequence[KernelLike] = "auto",
        *,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        gammas: ArrayLike | None = None,
        alphas: ArrayLike | None = None,
        cv: Any = None,
        scoring: str = "rmse",
        pct_close: float = 0.10,
        per_feature: Switch = "auto",
        alpha_per_target: bool = False,
        fit_intercept: Switch = "auto",
        standardize: Switch = "auto",
        encode: bool = True,
        warp: Switch | Warp | None = "auto",
        solver: str = "auto",
        n_centers: int | None = None,
        n_neighbors: int | Literal["auto"] | None = "auto",
        max_memory: float | str | None = None,
        n_threads: int | None = None,
        random_state: Seed = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.class_weight = class_weight
        self.gammas = gammas
        self.alphas = alphas
        self.cv = cv
        self.scoring = scoring
        self.pct_close = pct_close
        self.per_feature = per_feature
        self.alpha_per_target = alpha_per_target
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.encode = encode
        self.warp = warp
        self.solver = solver
        self.n_centers = n_centers
        self.n_neighbors = n_neighbors
        self.max_memory = max_memory
        self.n_threads = n_threads
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        validation: tuple[TableLike, ArrayLike] | None = None,
    ) -> Self:
        """Choose the parameters, fit them to all of X and y, and calibrate the probabilities.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n, d)
        y : array-like of shape (n,)
            Labels of any type.
        sample_weight : array-like of shape (n,), optional
        groups : array-like of shape (n,), optional
            Rows with the same label are held out together.
        validation : (X_val, y_val), optional
            Rows to score and calibrate on, in place of `cv`. They are never trained on.

        Returns
        -------
        self
        """
        labels = as_class_labels(y)
        weights = as_weights(sample_weight, len(labels))
        classes = Classes.learn(labels if weights is None else labels[weights > 0])
        codes = classes.codes(labels)
        by_class = np.ones(len(classes))
        if self.class_weight is not None:
            weights = np.ones(len(codes)) if weights is None else weights
            by_class = classes.weights(self.class_weight, codes, weights)
            weights = weights * by_class[codes]

        targets, held_codes, held_weights, held_rows = classes.targets(codes), codes, weights, None
        if validation is not None:
            held_codes = _validation_codes(validation, classes)
            held_weights = by_class[held_codes]
            held_rows = validation[0], classes.targets(held_codes)

        # Indicators of classes have no skew to mend, and a rare class is no outlier.
        params: dict[str, Any] = dict.fromkeys(KRRModelCV().get_params())
        params |= {name: value for name, value in self.get_params().items() if name in params}
        if validation is None:
            params["cv"] = class_splits(self.cv, codes, weights, groups)

        def tuned(**more: Any) -> tuple[Fitted, float, float]:
            search = KRRModelCV(**params | more)
            search.fit(X, targets, weights, groups=groups, validation=held_rows)
            if folds := search._found.folds:
                check_hidden(folds, classes, codes)
            link, loss = _calibrate(search, classes, held_codes, held_weights)
            return Fitted(search, classes, link), loss, math.log(search._found.optimism)

        # The few rows that lie between classes may not be enough to set a scale for each feature.
        # Akaike's criterion, on the log loss, then weighs kernels with one scale or none.
        fitted, loss, allowance = tuned()
        is_open = self.kernel == self.per_feature == self.warp == "auto"
        rarest, features = np.bincount(codes[codes >= 0]).min(), fitted.regression.n_features_in_
        if is_open and allowance > SLIGHT * loss and rarest < ROWS_PER_SCALE * features:
            rivals = [tuned(kernel=each, per_feature=False)[:2] for each in ("laplacian", "linear")]
            fitted = min([(fitted, loss + allowance), *rivals], key=lambda each: each[1])[0]
        self._fitted = fitted
        return self

    @property
    def _state(self) -> Fitted:
        if self._fitted is None:
            raise not_fitted(self)
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags()
        tags.regressor_tags = None
        tags.target_tags.multi_output = False
        return tags

    def _logits(self, X: TableLike) -> Array:
        regression, classes, link = self._state
        if is_dask(X):
            raise TypeError("a classifier needs rows in memory. Use X.map_blocks or X.compute().")
        values = regression.predict(X)
        is_one_row = values.ndim == (len(classes) > 2)
        return link.logits(values[None])[0] if is_one_row else link.logits(values)

    def predict(self, X: TableLike) -> NDArray[Any]:
        """Give each row's most probable class.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
            A 1-D X is one row, and its results have no m axis.

        Returns
        -------
        ndarray of shape (m,)
        """
        chosen = self._logits(X).argmax(axis=-1)
        labels: NDArray[Any] = self._state.classes.labels[chosen]
        return labels

    def predict_proba(self, X: TableLike) -> Array:
        """Give the probability of each class.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of shape (m, classes)
            In the order of `classes_`.
        """
        return softmax(self._logits(X), axis=-1)

    def decision_function(self, X: TableLike) -> Array:
        """Give the logits, whose softmax is `predict_proba`.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of shape (m, classes) or (m,)
            With two classes, the log odds of the second.
        """
        logits = self._logits(X)
        return logits[..., 1] - logits[..., 0] if logits.shape[-1] == 2 else logits

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Give the accuracy: the weighted share of rows whose class is predicted.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
        y : array-like of shape (m,)
        sample_weight : array-like of shape (m,), optional

        Returns
        -------
        float
        """
        chosen = np.atleast_1d(self._logits(X).argmax(axis=-1))
        codes = self._state.classes.codes(as_class_labels(y))
        if len(codes) != len(chosen):
            raise ShapeMismatchError(len(chosen), len(codes))
        return float(np.average(chosen == codes, weights=as_weights(sample_weight, len(codes))))

    def save(self, path: FilePath, keep_rows: bool = False) -> None:
        """Write the model to a file that `cykrr.load` opens. An old file survives a failure.

        Parameters
        ----------
        path : str or path-like
        keep_rows : bool, default=False
            Whether to save the training rows that predictions do not need.
        """
        storage.save(self._saved(), path, keep_rows)

    def _saved(self) -> storage.Saved:
        regression, classes, link = self._state
        weights: Any = self.class_weight
        if isinstance(weights, Mapping):
            weights = [weights.get(label, 1) for label in classes.labels.tolist()]
        record = classes.to_json() | link._asdict() | {"class_weight": weights}
        return regression._saved()._replace(classes=record)

    @classmethod
    def _from_saved(cls, regression: Regressor, record: dict[str, Any]) -> Self:
        classes = Classes.from_json(record)
        record = {"floors": [0.1] * len(classes)} | record  # as version 2 had them
        link = Link(*(as_floats(np.array(record[name]), name) for name in Link._fields))
        n_targets = len(classes) if len(classes) > 2 else 1
        shapes = (
            link.slopes.shape,
            link.biases.shape,
            link.floors.shape,
            np.size(regression.intercept_),
        )
        if shapes != ((2,), (len(classes),), (len(classes),), n_targets):
            raise ValueError("its classes do not match its targets")
        params, weights = regression.get_params(), record["class_weight"]
        if isinstance(weights, list):
            weights = dict(zip(classes.labels.tolist(), weights, strict=True))
        model = cls(
            class_weight=weights,
            alphas=np.unique(params["alpha"]).tolist(),
            alpha_per_target=np.size(params["alpha"]) > 1,
        )
        model.set_params(**{name: params[name] for name in params.keys() & model.get_params()})
        if isinstance(kernel := params["kernel"], PerTargetSum):  # whose weights are learned anew
            model.set_params(kernel=sum(kernel.parts), alpha_per_target=True)
        model._fitted = Fitted(regression, classes, link)
        return model

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self._state.classes.labels.copy()

    @property
    def cv_predictions_(self) -> Array:
        """Held-out probabilities, for the rows of X or of `validation`; NaN if never held out."""
        regression, _, link = self._state
        if not isinstance(regression, KRRModelCV):
            raise AttributeError("a model file does not keep cv_predictions_")
        return softmax(link.logits(regression.cv_predictions_), axis=1)

    best_params_ = _of_regression("best_params_", "The chosen `KRRModel` for the targets of ±1.")
    cv_results_ = _of_regression("cv_results_", "The candidates, scored on the targets of ±1.")
    kernel_ = _of_regression("kernel_", "The chosen kernel, with its scale resolved.")
    gamma_ = _of_regression("gamma_", "The chosen scale: a number, one per feature, or None.")
    alpha_ = _of_regression("alpha_", "The chosen penalty.")
    columns_ = _of_regression("columns_", "What each column of the fitted frame became.")
    n_features_in_ = _of_regression("n_features_in_", "The number of columns that were fitted.")
    fit_report_ = _of_regression("fit_report_", "How the final fit was solved.")

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns, after a fit on a frame. Assigning None forgets them."""
        return self._state.regression.feature_names_in_

    @feature_names_in_.setter
    def feature_names_in_(self, names: Sequence[str] | None) -> None:
        regression = copy(self._state.regression)  # which a copy of this model may share
        regression.feature_names_in_ = names
        self._fitted = self._state._replace(regression=regression)


def _validation_codes(validation: tuple[TableLike, ArrayLike], classes: Classes) -> Index:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError("validation must be a pair, (X_val, y_val)")
    labels = as_class_labels(validation[1], "y_val")
    codes = classes.codes(labels)
    if codes.min(initial=0) < 0:
        row = codes.argmin()
        raise ValueError(f"y_val has the class {labels.item(row)!r} at row {row}, which y lacks")
    return codes


def _calibrate(
    search: KRRModelCV, classes: Classes, codes: Index, weights: Array | None
) -> tuple[Link, float]:
    weights = np.ones(len(codes)) if weights is None else weights
    targets = classes.targets(codes)
    # Scales that were learnt from these rows flatter their held-out values.
    values = targets + search._found.optimism * (search.cv_predictions_ - targets)
    used = (weights > 0) & ~np.isnan(values).reshape(len(codes), -1).any(axis=1)
    if not used.any():
        raise ValueError("no held-out row has a positive weight, so nothing can be calibrated")
    return Link.fit(values[used], codes[used], weights[used])
