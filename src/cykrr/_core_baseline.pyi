# The interface of cython/core.pyx, which is the same at every SIMD level.

from cykrr._stubs.kernels import *  # noqa: F403
from cykrr._stubs.linalg import *  # noqa: F403
from cykrr._stubs.tuning import *  # noqa: F403
