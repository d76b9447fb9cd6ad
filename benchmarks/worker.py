"""What runs in a contestant's process."""

import os
import pickle
import pkgutil
import platform
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import threadpoolctl
from scipy.linalg.blas import dgemm

from .meter import CutOffError, Meter
from .spec import Case, Contestant

WARM_UP_ROWS = 200
SETTLE_SECONDS = 0.1  # idle OpenBLAS threads spin about this long, and would share the cores
GEMM_SIZE = 3_000
GEMM_SECONDS = 8  # makes it the best of several products, on slow machines too
PACKAGES = ("numpy", "scipy", "scikit-learn", "xrfm", "himalaya", "kernelforge", "gpboost", "rdkit")

_warm: set[tuple[str, str]] = set()


class FailureError(Exception):
    """Why a contestant gave no result, in the words of its cell in the table."""


def serve() -> None:
    """Make each call that comes on standard input, and send back its result or its failure."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints
    while sys.stdin.buffer.peek():
        call = pickle.load(sys.stdin.buffer)
        try:
            reply = call()
        except ModuleNotFoundError as error:
            reply = FailureError(f"{error.name} is not installed")
        except CutOffError as error:
            reply = FailureError(str(error))
        except Exception as error:
            print(f"  {error!r}", file=sys.stderr)
            reply = FailureError(f"raised {type(error).__name__}")
        pickle.dump(reply, replies)
        replies.flush()


def use_cykrr_in(folder: Path) -> None:
    """Make this process import the cykrr in `folder`, and not the installed one."""
    sys.path.insert(0, str(folder))
    import cykrr

    if not Path(cykrr.__file__).is_relative_to(folder):
        raise ImportError(f"{cykrr.__file__} was imported in place of the one in {folder}")


def measure(
    contestant: Contestant, case: Case, folder: Path | None, meter: Meter
) -> tuple[dict[str, Any], Any]:
    """The outcome and the last answer. A task's first row runs small first, to load code."""
    warnings.simplefilter("ignore", UserWarning)  # such as a best value on the edge of a grid
    job = contestant.label, repr(case.task)
    if job not in _warm:
        _run(contestant, case.resized(lambda count: min(count, WARM_UP_ROWS)), folder, 0, Meter())
        _warm.add(job)
    meters = [replace(meter, seconds={}, measures={}) for _ in range(case.draws)]
    for draw, each in enumerate(meters):
        answer = _run(contestant, case, folder, draw, each)
    seconds = mean([each.seconds for each in meters])
    return {"seconds": seconds, **mean([each.measures for each in meters])}, answer


def _run(contestant: Contestant, case: Case, folder: Path | None, draw: int, meter: Meter) -> Any:
    build = pkgutil.resolve_name(f"{__package__}.adapters.{contestant.adapter}")
    data = case.load(case, folder, draw)
    data = case.form(data) if case.form else data
    model = build(**case.settings | data.settings | contestant.settings)
    time.sleep(SETTLE_SECONDS * min(meter.repeat_under, 1))
    return (contestant.task or case.task)(model, data, meter)


def mean(draws: list[dict[str, Any]]) -> dict[str, Any]:
    """Each number or list of numbers, averaged over the draws. Text is the first draw's."""
    return {
        name: first if isinstance(first, str) else np.mean([d[name] for d in draws], 0).tolist()
        for name, first in draws[0].items()
    }


def gemm_rate() -> float:
    """Float64 operations a second in a large matrix product: the machine's practical limit."""
    A, meter = np.ones((GEMM_SIZE, GEMM_SIZE), order="F"), Meter(repeat_under=GEMM_SECONDS)
    C = np.empty_like(A)
    meter.time("product", lambda: dgemm(1.0, A, A, c=C, overwrite_c=True))
    return 2 * GEMM_SIZE**3 / meter.seconds["product"]


def version(package: str) -> str:
    return f"{package} {metadata.version(package)} on Python {platform.python_version()}"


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
