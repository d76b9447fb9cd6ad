"""The memory budget, and a container's limits."""

import math
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from reference import sample

from cykrr import RBF, KRRModel, build_info
from cykrr._runtime import container, memory
from cykrr._runtime.run import Run


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Put the process in the cgroups that these files describe."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(container, "ROOT", tmp_path)
    monkeypatch.setattr(container, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(container, "cpu_limit", container.cpu_limit.__wrapped__)  # uncached
    return write


VERSION_1 = {
    "self": "5:memory:/docker/id\n4:cpu,cpuacct:/docker/id\n1:name=systemd:/",
    "memory/memory.limit_in_bytes": "2000",
    "cpu,cpuacct/cpu.cfs_quota_us": "50000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
}
VERSION_2 = {
    "self": "0::/pod/job",
    "pod/memory.max": "1000",
    "pod/cpu.max": "max 100000",
    "pod/job/memory.max": "max",
    "pod/job/cpu.max": "150000 100000",
}


@pytest.mark.parametrize(
    ("files", "memory", "cores"),
    [
        ({}, math.inf, math.inf),
        (VERSION_1, 2000, 0.5),
        (VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 2000, math.inf),
        (VERSION_2, 1000, 1.5),
    ],
)
def test_container_limits(cgroups, files, memory, cores):
    cgroups(files)
    assert (container.memory(math.inf)[0], container.cpu_limit()) == (memory, cores)


FOUR_GB = {"self": "0::/pod/job", "pod/memory.max": "4000000000", "pod/job/memory.max": "max"}
NEARLY_FULL = FOUR_GB | {"pod/memory.current": "3800000000"}
NEARLY_FULL_1 = {
    "self": "5:memory:/",
    "memory/memory.limit_in_bytes": "4000000000",
    "memory/memory.usage_in_bytes": "3800000000",
}
FILES = "active_file 3000000000\ninactive_file 700000000"


@pytest.mark.parametrize(
    ("files", "budget"),
    [
        pytest.param({}, 12e9, id="no container"),
        pytest.param(FOUR_GB, 3e9, id="empty"),
        pytest.param(FOUR_GB | {"pod/job/memory.high": "1000000000"}, 750e6, id="memory.high"),
        pytest.param(NEARLY_FULL, 180e6, id="other workers"),
        pytest.param(NEARLY_FULL_1, 180e6, id="other workers, version 1"),
        pytest.param(NEARLY_FULL | {"pod/memory.stat": FILES}, 3e9, id="mapped files"),
        pytest.param(
            NEARLY_FULL_1 | {"memory/memory.stat": "active_file 5\ntotal_active_file 3700000000"},
            3e9,
            id="mapped files, version 1",
        ),
        pytest.param(
            NEARLY_FULL | {"pod/memory.stat": "file 3700000000\nshmem 3700000000"},
            180e6,
            id="shared memory",
        ),
    ],
)
def test_the_budget_is_the_room_that_is_left(cgroups, files, budget, monkeypatch):
    cgroups(files)
    machine = SimpleNamespace(total=16e9, available=15e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    assert memory.default_budget(threads=1) == pytest.approx(budget)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_fit_keeps_within_ulimit(limit, field, python):
    done = python(f"""
        import resource, numpy as np, psutil, cykrr
        X = np.random.default_rng(0).normal(size=(20_000, 2))
        size = psutil.Process().memory_info().{field} + 10**9
        resource.setrlimit(resource.{limit}, (size, size))
        model = cykrr.KRRModel(n_threads=2).fit(X, X[:, 0])
        residuals = X[:50, 0] - model.predict(X[:50])
        print(np.allclose(residuals, model.alpha * model.dual_coef_[:50], atol=1e-6))
    """)
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_a_small_container_limits_the_defaults(cgroups):
    cgroups(VERSION_1)
    assert build_info()["threads"] == 1
    with pytest.raises(MemoryError, match="the limit is 64 MB"):
        KRRModel(solver="lu").fit(*sample(4000))
    with pytest.raises(MemoryError, match="needs 128 MB"):
        RBF()(sample(4000)[0])


@pytest.mark.parametrize(
    ("size", "expected"),
    [("2GB", 2e9), ("2GiB", 2**31), (" 1.5 mb ", 1.5e6), ("512k", 512e3), ("100", 100), (1e9, 1e9)],
)
def test_sizes_are_read(size, expected):
    assert memory.parse_size(size) == expected


@pytest.mark.parametrize(
    ("size", "text"),
    [(2, "2 bytes"), (1234e3, "1.23 MB"), (999.7e6, "1,000 MB"), (8e15, "8,000 TB")],
)
def test_sizes_are_written(size, text):
    assert memory.format_size(size) == text


def test_held_memory_comes_off_the_budget_until_its_block_ends():
    run = Run(max_memory="10MB")
    with run.holding(4e6, "A copy", "wait"), run.holding(2e6, "A copy", "wait"):
        assert (run.budget, run.fits(4e6), run.fits(5e6)) == (4e6, True, False)
        assert run.batch_size(flops=0, size=999) == 500
        with pytest.raises(MemoryError, match=r"A third needs 11 MB.*the limit is 10 MB"):
            run.holding(5e6, "A third", "wait")
    assert run.budget == 10e6


def test_a_hopeless_fit_is_refused_with_its_size_and_a_way_out():
    rows = np.zeros((300_000, 1))
    with pytest.raises(MemoryError, match=r"36\d GB.*n_centers"):
        KRRModel(solver="cholesky", max_memory="64GB").fit(rows, rows)


def test_variances_keep_to_the_budget_too():
    model = KRRModel().fit(*sample(1000)).set_params(max_memory="1MB")
    with pytest.raises(MemoryError, match="the limit is 1 MB"):
        model.loo_predict()
