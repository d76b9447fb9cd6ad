"""What the CPU and the OpenMP runtime offer. Compiled for the baseline, so it loads anywhere."""

cdef extern from "glue.h":
    bint HAS_OPENMP
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    int omp_get_max_threads()
    void stop_openmp_threads()


def simd_levels():
    """The instruction sets that this CPU runs, slowest first."""
    present = {"baseline": True, "avx2": cpu_has_avx2(), "avx512": cpu_has_avx512()}
    return [level for level in present if present[level]]


def has_openmp():
    return HAS_OPENMP


def max_threads():
    """OpenMP's limit for the calling thread: it follows affinity and OMP_NUM_THREADS."""
    return omp_get_max_threads()


def stop_threads():
    """End OpenMP's idle threads. It starts new ones when they are next needed."""
    stop_openmp_threads()
