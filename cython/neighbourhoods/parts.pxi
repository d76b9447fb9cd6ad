# Work on many small sets of nearby rows. Each set is one task, done whole by one thread.

include "nearest.pxi"
include "leaves.pxi"
include "local_fits.pxi"
include "vecchia.pxi"
