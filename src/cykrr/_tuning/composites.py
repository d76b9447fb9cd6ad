"""What a sum or a product of kernels, as the caller gave it, leaves to be learned."""

from cykrr.kernels import Kernel


def innermost(kernel: Kernel) -> list[Kernel]:
    """The parts that have no parts, from left to right."""
    found: list[Kernel] = []

    def note(part: Kernel) -> Kernel:
        found.append(part)
        return part

    kernel._mapped(note)
    return found


def is_open(kernel: Kernel) -> bool:
    return kernel._has_gamma and kernel._gamma is None


def is_learned(kernel: Kernel) -> bool:
    """Whether it has weights, or parts with open scales."""
    has_weights = len(innermost(kernel)) > 1 and len(kernel._as_sum().parts) > 1
    return has_weights or (not kernel._has_gamma and any(map(is_open, innermost(kernel))))


def scalings(kernel: Kernel) -> tuple[bool, ...]:
    """The values of `standardize` to try, for a kernel that has no open scale as a whole."""
    has_units = any(not part._is_built_in or part._gamma is not None for part in innermost(kernel))
    if has_units or not is_learned(kernel):
        return (False,)
    # An intercept makes up for centring a linear term, but not a linear factor.
    products = [innermost(term) for term in kernel._as_sum().parts if len(innermost(term)) > 1]
    has_origin = any(not factor._has_gamma for factors in products for factor in factors)
    return (True, False) if has_origin else (True,)
