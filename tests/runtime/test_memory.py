"""The memory budget, and a container's limits."""

import math

import numpy as np
import pytest
from reference import sample

from cykrr import RBF, KRRModel, build_info
from cykrr._runtime import container, memory


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Put the process in the cgroups that these files describe."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(container, "ROOT", tmp_path)
    monkeypatch.setattr(container, "MEMBERSHIP", tmp_path / "self")
    for name in ("memory_limit", "cpu_limit"):
        monkeypatch.setattr(container, name, getattr(container, name).__wrapped__)  # uncached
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
    assert (container.memory_limit(), container.cpu_limit()) == (memory, cores)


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


def test_a_hopeless_fit_is_refused_with_its_size_and_a_way_out():
    rows = np.zeros((300_000, 1))
    with pytest.raises(MemoryError, match=r"36\d GB.*n_centers"):
        KRRModel(solver="cholesky", max_memory="64GB").fit(rows, rows)


def test_variances_keep_to_the_budget_too():
    model = KRRModel().fit(*sample(1000)).set_params(max_memory="1MB")
    with pytest.raises(MemoryError, match="the limit is 1 MB"):
        model.loo_predict()
