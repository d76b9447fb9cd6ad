import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

from cykrr._runtime import run as _run

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one of its estimator checks

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(params=[1, 2], ids="{}-thread".format)
def threads(request, monkeypatch):
    """Run every job, however small, on this many threads."""
    monkeypatch.setattr(_run, "SERIAL_FLOPS", 0)
    monkeypatch.setattr(_run, "thread_count", lambda _: request.param)
    return request.param


@pytest.fixture
def small_batches(monkeypatch):
    """Take rows one at a time, as a large job takes them some thousands at a time."""
    monkeypatch.setattr(_run, "BATCH_BYTES", 1)


@pytest.fixture
def python():
    """Run code in a new interpreter, with extra environment variables."""

    def run(code, **variables):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        environment = os.environ | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    return run
