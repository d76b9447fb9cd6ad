"""A NumPy .npz archive, read so that no damage goes unnoticed.

`numpy.load` stops reading a member before its checksum, and allocates whatever shape it declares.
"""

import io
import math
import zipfile
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

COUNT_FROM_END = 12  # bytes from a zip file's count of its members to its end


def _parse(content: bytes) -> NDArray[Any]:
    stream = io.BytesIO(content)
    is_short = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError(f"an array of shape {shape} has the wrong number of bytes")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_fortran else "C").copy("K")


def read_arrays(file: BinaryIO) -> Arrays:
    """Every member, each checked against its CRC."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        file.seek(-COUNT_FROM_END, io.SEEK_END)
        if int.from_bytes(file.read(2), "little") != len(members):  # zipfile does not compare them
            raise ValueError("some of its members are missing")
        return {each.filename.removesuffix(".npy"): _parse(archive.read(each)) for each in members}
