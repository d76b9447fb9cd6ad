"""What the CPU and the OpenMP runtime offer. Compiled for the baseline, so it loads anywhere."""

from cython.parallel cimport parallel, threadid

ctypedef void (*CountSetter)(int) noexcept nogil

cdef extern from "glue.h":
    bint HAS_OPENMP
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    int omp_get_max_threads()
    bint openmp_pins_threads()
    void stop_openmp_threads()


def simd_levels():
    """The instruction sets that this CPU runs, slowest first."""
    present = {"baseline": True, "avx2": cpu_has_avx2(), "avx512": cpu_has_avx512()}
    return [level for level in present if present[level]]


def has_openmp():
    return HAS_OPENMP


def max_threads():
    """OpenMP's limit for the calling thread: OMP_NUM_THREADS, or the cores at its start."""
    return omp_get_max_threads()


def pins_threads():
    """Whether OpenMP binds each thread to a place, as OMP_PROC_BIND asks."""
    return openmp_pins_threads()


def limit_workers(size_t setter, int threads):
    """Call the C function at the address `setter` with 1, on each worker but the calling thread."""
    with nogil, parallel(num_threads=threads):
        if threadid():
            (<CountSetter>setter)(1)


def stop_threads():
    """End OpenMP's idle threads. It starts new ones when they are next needed."""
    stop_openmp_threads()
