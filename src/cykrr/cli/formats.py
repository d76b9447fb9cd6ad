"""Text, plain or compressed. The name's ending says which."""

import io
import sys
import zlib
from collections.abc import Iterator
from compression._common._streams import DecompressReader
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

STANDARD_STREAM = Path("-")


def _decompressed(file: Any, suffix: str) -> tuple[Any, type[Exception]]:
    """The bytes, and what damage raises beside `OSError` and `EOFError`."""
    match suffix:
        case ".gz":
            return gzip.open(file), zlib.error
        case ".zst":
            return zstd.open(file), zstd.ZstdError
        case ".bz2":  # `bz2.open` and `lzma.open` skip a later stream that is damaged, in silence
            return io.BufferedReader(DecompressReader(file, bz2.BZ2Decompressor)), EOFError
        case ".xz":
            return io.BufferedReader(DecompressReader(file, lzma.LZMADecompressor)), lzma.LZMAError
    return file, EOFError


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Damage is an `OSError` without a number, as most of the libraries have it."""
    is_file = path != STANDARD_STREAM
    with open(path if is_file else sys.stdin.fileno(), "rb", closefd=is_file) as file:
        data, damage = _decompressed(file, path.suffix.lower())
        try:
            with io.TextIOWrapper(data, encoding) as text:
                yield text
        except (EOFError, damage) as error:
            raise OSError(str(error)) from None
