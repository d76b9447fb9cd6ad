"""scikit-learn's conventions for an estimator's parameters, without importing scikit-learn."""

import inspect
from typing import Any, Self

lazy from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

from cykrr._estimators.routing import Routing
from cykrr.kernels import Kernel


def _defaults(kind: type) -> dict[str, Any]:
    return {name: each.default for name, each in inspect.signature(kind).parameters.items()}


def _with_parameter(kernel: object, name: str, value: object) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel__{name} needs a kernel object such as RBF(), not {kernel!r}")
    return kernel._with(**{name: value})


class Params(Routing):
    """The constructor's arguments are kept as given, and checked by `fit`."""

    kernel: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the constructor's arguments.

        Parameters
        ----------
        deep : bool, default=True
            Unused: it is there for scikit-learn.

        Returns
        -------
        dict
        """
        return {name: getattr(self, name) for name in _defaults(type(self))}

    def set_params(self, **params: Any) -> Self:
        """Set the constructor's arguments.

        Parameters
        ----------
        **params
            By name. `kernel__degree` and the like reach into a kernel object.

        Returns
        -------
        self
        """
        known = _defaults(type(self))
        if unknown := [n for n in params if n not in known and not n.startswith("kernel__")]:
            raise ValueError(f"{type(self).__name__} has no {unknown}. It has {list(known)}.")
        for name in sorted(params):
            if name in known:
                setattr(self, name, params[name])
            else:
                self.kernel = _with_parameter(self.kernel, name[len("kernel__") :], params[name])
        return self

    def __repr__(self) -> str:
        defaults = _defaults(type(self))
        shown = (f"{n}={v!r}" for n, v in self.get_params().items() if repr(v) != repr(defaults[n]))
        return f"{type(self).__name__}({', '.join(shown)})"

    def __sklearn_tags__(self) -> Any:
        pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        return Tags(
            estimator_type="regressor",
            target_tags=TargetTags(required=True, multi_output=True),
            regressor_tags=RegressorTags(),
            input_tags=InputTags(sparse=True, pairwise=pairwise),
        )
