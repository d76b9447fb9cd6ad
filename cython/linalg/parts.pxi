# Dense linear algebra: strided views, the one door to BLAS, and factorisations in place.

include "matrix.pxi"
include "blas.pxi"
include "triangular.pxi"
include "cholesky.pxi"
include "lu.pxi"
include "mirror.pxi"
include "checks.pxi"
