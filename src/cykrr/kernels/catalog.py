"""From a name, an object or a saved form to a kernel."""

from numbers import Real
from typing import Any

from cykrr._types import Input
from cykrr.kernels.base import Function, Kernel, Product, Sum
from cykrr.kernels.distance import RBF, Laplacian, Matern
from cykrr.kernels.dot import Cosine, Linear, Polynomial, Sigmoid, Tanimoto
from cykrr.kernels.histogram import AdditiveChi2, Chi2
from cykrr.kernels.per_target import PerTargetSum
from cykrr.kernels.precomputed import Precomputed

_KINDS = (RBF, Laplacian, Matern, Polynomial, Linear, Sigmoid, Cosine, Chi2, AdditiveChi2)
BY_NAME: dict[str, type[Kernel]] = {kind.name: kind for kind in (*_KINDS, Tanimoto, Precomputed)}
BY_NAME["poly"] = Polynomial
_SAVED = BY_NAME | {kind.name: kind for kind in (Sum, Product, PerTargetSum)}


def from_saved(fields: dict[str, Any]) -> Kernel:
    arguments = dict(fields)
    kind = _SAVED[arguments.pop("name")]
    if "parts" in arguments:
        arguments["parts"] = [from_saved(part) for part in arguments["parts"]]
    return kind(**arguments)


def as_kernel(kernel: object, gamma: Input = None) -> Kernel:
    """The kernel that a model's `kernel` and `gamma` parameters describe."""
    if isinstance(kernel, str):
        if kernel not in BY_NAME:
            raise ValueError(f"unknown kernel {kernel!r}. Choose from {', '.join(BY_NAME)}.")
        kind = BY_NAME[kernel]
        if gamma is None:
            return kind()
        if "gamma" not in kind._parameters():
            raise ValueError(f"the {kernel} kernel would ignore gamma={gamma!r}. Leave it out.")
        return kind(gamma=gamma)  # type: ignore[call-arg]
    if isinstance(kernel, Real):
        raise TypeError(f"kernel must be a name or a kernel, not {kernel}. Use gamma={kernel}.")
    if isinstance(kernel, type):
        raise TypeError(f"kernel must be an instance, not a class: write {kernel.__name__}()")
    if not callable(kernel):
        raise TypeError(f"kernel must be a name, a kernel object or a callable, not {kernel!r}")
    if gamma is not None:
        raise ValueError(
            f"gamma={gamma!r} is only for a kernel given by name; {kernel!r} would ignore it. "
            "Set the scale on the kernel itself."
        )
    return kernel._as_usable() if isinstance(kernel, Kernel) else Function(kernel)
