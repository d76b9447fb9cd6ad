import sys
from importlib import import_module

import pytest

from cykrr._runtime import simd


@pytest.fixture(autouse=True, params=simd.LEVELS)
def core(request, monkeypatch):
    """Run each test in this folder on every build of the core that the CPU has."""
    loaded, wanted = simd.core, import_module(f"cykrr._core_{request.param}")
    for name, module in list(sys.modules.items()):
        if name.startswith("cykrr.") and vars(module).get("core") is loaded:
            monkeypatch.setattr(module, "core", wanted)
    return wanted
