"""What runs in a contestant's process."""

import os
import pkgutil
import platform
import time
import warnings
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import threadpoolctl
from scipy.linalg.blas import dgemm

from .data import load
from .meter import Meter
from .spec import Case, Contestant

WARM_UP_ROWS = 200
SETTLE_SECONDS = 0.1  # idle OpenBLAS threads spin about this long, and would share the cores
GEMM_SIZE = 3_000
PACKAGES = ("numpy", "scipy", "scikit-learn", "kernelforge", "himalaya", "dask", "pyarrow")


def measure(
    contestant: Contestant, case: Case, folder: Path | None, meter: Meter
) -> tuple[dict[str, Any], Any]:
    """Run the case small, to load code and start threads, then in full: (outcome, answer)."""
    warnings.simplefilter("ignore", UserWarning)  # such as a best value on the edge of a grid
    build = pkgutil.resolve_name(f"{__package__}.adapters.{contestant.adapter}")
    small = case.resized(lambda count: min(count, WARM_UP_ROWS))
    case.task(build(**small.settings | contestant.settings), load(small, folder), Meter())
    data = load(case, folder)
    time.sleep(SETTLE_SECONDS if meter.repeat else 0)
    answer = case.task(build(**case.settings | contestant.settings), data, meter)
    return {"seconds": meter.seconds, **meter.measures}, answer


def gemm_rate() -> float:
    """Float64 operations a second in a large matrix product: the machine's practical limit."""
    A, meter = np.ones((GEMM_SIZE, GEMM_SIZE), order="F"), Meter(repeat=True)
    C = np.empty_like(A)
    meter.time("product", lambda: dgemm(1.0, A, A, c=C, overwrite_c=True))
    return 2 * GEMM_SIZE**3 / meter.seconds["product"]


def machine() -> str:
    """The hardware, the kernels in use and the versions, as one sentence."""
    import cykrr

    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    blas = {
        f"{pool['internal_api']} with its {pool.get('architecture', 'default')} kernel"
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    }
    versions = ["cykrr {version} ({simd})".format(**cykrr.build_info())]
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return (
        f"{cpu}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB; "
        f"{platform.system()}, Python {platform.python_version()}; "
        f"{', '.join(sorted(blas))}; {', '.join(versions)}"
    )
