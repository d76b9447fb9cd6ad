"""himalaya, on its NumPy back end and in float64 like the others."""

from typing import Any, Self

from himalaya.kernel_ridge import KernelRidge, KernelRidgeCV


def model(kernel: str, gamma: float, alpha: float) -> Any:
    return KernelRidge(alpha, kernel, {"gamma": gamma})


class Search:
    """It tunes alpha alone, from one eigendecomposition a fold, so each gamma is one search."""

    def __init__(self, gammas: Any, alphas: Any, alpha_per_target: bool = False) -> None:
        options = {"local_alpha": alpha_per_target}
        self.searches = [
            KernelRidgeCV(alphas, "rbf", {"gamma": gamma}, solver_params=options, cv=5, warn=False)
            for gamma in gammas
        ]

    def fit(self, X: Any, y: Any) -> Self:
        self.best = max((s.fit(X, y) for s in self.searches), key=lambda s: s.cv_scores_.mean())
        return self

    def predict(self, X: Any) -> Any:
        return self.best.predict(X)
