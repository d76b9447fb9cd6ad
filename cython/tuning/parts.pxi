# Held-out errors for many alphas at once, and the slopes of the likelihood.

include "band.pxi"
include "shifts.pxi"
include "objectives.pxi"
