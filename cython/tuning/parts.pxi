# Held-out errors: for many alphas at once, and with their slopes along a kernel's parameters.

include "band.pxi"
include "shifts.pxi"
include "errors.pxi"
include "trial.pxi"
include "block_fit.pxi"
