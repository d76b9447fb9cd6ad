"""A library's process, and the interpreter that it runs in."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

from .worker import FailureError

ROOT = Path(__file__).parent.parent

# Peers with no build for our Python, and the newest that each has. pyproject.toml has a dependency
# group for each, and has ruff keep the files that they import to their syntax.
OLDER_PYTHONS = {"catboost": "3.14", "higp": "3.12"}


@cache
def interpreter(library: str) -> Path:
    """This Python, or that of the library's own environment, which uv makes on first use."""
    if library not in OLDER_PYTHONS:
        return Path(sys.executable)
    home = ROOT / "build" / "peers" / library
    python = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def uv(*arguments: Any) -> None:
        if subprocess.run([sys.executable, "-m", "uv", "-q", *arguments], cwd=ROOT).returncode:
            raise FailureError(f"could not be installed on Python {OLDER_PYTHONS[library]}")

    if not python.exists():
        uv("venv", "--no-project", "--python", OLDER_PYTHONS[library], home)
    uv("pip", "install", "--python", python, "--group", library)
    return python


class Process:
    """Runs `worker.serve`. Process pools cannot start another version of Python."""

    def __init__(self, library: str, environment: Mapping[str, str]) -> None:
        paths = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
        self._process = psutil.Popen(
            [interpreter(library), "-c", f"import {__package__}.worker as worker; worker.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment | {"PYTHONPATH": paths},
        )
        self._reader = ThreadPoolExecutor(1)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`, or a `FailureError`. A process that hangs is ended."""
        try:
            pickle.dump(partial(function, *arguments), self._process.stdin)
            self._process.stdin.flush()
            reply = self._reader.submit(pickle.load, self._process.stdout).result(timeout)
        except TimeoutError:
            self.kill()
            reply = FailureError(f"timed out at {timeout:g} s")
        except EOFError, BrokenPipeError:
            self.kill()
            reply = FailureError("crashed")
        except KeyboardInterrupt:
            self.kill()
            raise
        if isinstance(reply, FailureError):
            raise reply
        return reply

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for each in [*self._process.children(recursive=True), self._process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        self.close()

    def close(self) -> None:
        """Wait for the process, which ends with its input."""
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()
        self._reader.shutdown()
        self._process.stdout.close()
