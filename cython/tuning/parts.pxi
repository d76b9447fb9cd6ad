# Held-out errors for many alphas at once, and their slopes along the scale of each feature.

include "band.pxi"
include "shifts.pxi"
include "errors.pxi"
include "slopes.pxi"
