# Kernel values: a formula, the sources of its tiles, and what is done with tiles.

include "exp.pxi"
include "formula.pxi"
include "tiles.pxi"
include "direct_tiles.pxi"
include "gemm_tiles.pxi"
include "sparse_tiles.pxi"
include "derived_tiles.pxi"
include "sweep.pxi"
include "products.pxi"
include "symmetric.pxi"
include "least_squares.pxi"
include "small.pxi"
