import warnings

import pytest

import cykrr
from cykrr._runtime import simd


def test_a_fit_loads_no_optional_package_and_prints_nothing(python):
    done = python("""
        import contextlib, sys, cykrr
        cykrr.KRRModel().fit([[0], [1]], [0, 1]).predict([0])
        with contextlib.suppress(ValueError):
            cykrr.KRRModel().fit([[0]], [0, 1])
        print(sorted({"sklearn", "pandas", "dask", "matplotlib", "tqdm"} & set(sys.modules)))
    """)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_build_info():
    info = cykrr.build_info()
    assert list(info) == ["version", "simd", "openmp", "threads", "blas"]
    assert info["simd"] in simd.LEVELS
    assert info["threads"] >= 1


def test_the_environment_sets_the_simd_level_and_the_threads(python):
    code = "import cykrr; print('{simd} {threads}'.format(**cykrr.build_info()))"
    lowest = simd.LEVELS[0]
    assert python(code, CYKRR_SIMD=lowest, OMP_NUM_THREADS="1").stdout == f"{lowest} 1\n"
    assert "CYKRR_SIMD=sse9 is not available" in python(code, CYKRR_SIMD="sse9").stderr


def test_optional_modules_load_on_first_use(python):
    code = "import cykrr; print(cykrr.plot.__name__, cykrr.sklearn.__name__, hasattr(cykrr, 'x'))"
    assert python(code).stdout == "cykrr.plot cykrr.sklearn False\n"


def test_a_scipy_with_64_bit_blas_is_refused(python):
    done = python("""
        import scipy
        scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]["cython blas ilp64"] = True
        import cykrr
    """)
    assert "ImportError: cykrr calls BLAS with 32-bit integers" in done.stderr


def test_a_second_copy_of_libomp_is_allowed_before_ours_starts(python):
    done = python("""
        import os
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
        import cykrr
        print(os.environ["KMP_DUPLICATE_LIB_OK"])
    """)
    assert done.stdout == "True\n"


@pytest.mark.parametrize("kind", [DeprecationWarning, PendingDeprecationWarning, FutureWarning])
def test_a_deprecated_call_in_the_package_fails_a_test(kind):
    with pytest.raises(kind):
        warnings.warn_explicit("going away", kind, "dates.py", 1, module="cykrr._data.dates")
