"""Model files: a NumPy .npz archive with a JSON header. docs/file-format.md describes them."""

import json
import os
import zipfile
import zlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from cykrr._data.scaling import Scaling
from cykrr._data.validation import Data, as_floats, as_matrix, as_weights
from cykrr._methods import refusals
from cykrr._methods.state import Coefficients, Space, State, Training
from cykrr._runtime.files import replacing
from cykrr._solvers import FitReport
from cykrr._types import Array, Rows
from cykrr.kernels import BY_NAME, Kernel, Linear

if TYPE_CHECKING:
    from cykrr._estimators.base import Regressor
    from cykrr._estimators.model import KRRModel

FORMAT = "cykrr model"
VERSION = 1

Path = str | os.PathLike[str]
Arrays = dict[str, Any]


def _to_json(value: object) -> object:
    if isinstance(value, Kernel):
        refusals.check("save", value)
        return {"name": value.name, **asdict(value)}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"a model file cannot hold the parameter {value!r}. Use pickle instead.")


def _kernel(fields: dict[str, Any]) -> Kernel:
    return BY_NAME[fields.pop("name")](**fields)


def _pack_rows(name: str, X: Rows) -> Arrays:
    if isinstance(X, np.ndarray):
        return {name: X}
    parts = {"data": X.data, "indices": X.indices, "indptr": X.indptr, "shape": np.array(X.shape)}
    return {f"{name}.{key}": value for key, value in parts.items()}


def _unpack_rows(name: str, arrays: Arrays) -> Rows:
    if name in arrays:
        return as_matrix(arrays[name], name)
    from scipy.sparse import csr_array

    data, indices, indptr = (arrays[f"{name}.{key}"] for key in ("data", "indices", "indptr"))
    return as_matrix(csr_array((data, indices, indptr), tuple(arrays[f"{name}.shape"])), name)


def _pack_data(prefix: str, data: Data | None) -> Arrays:
    if data is None:
        return {}
    return {
        **_pack_rows(f"{prefix}X", data.X),
        f"{prefix}y": data.y,
        f"{prefix}weights": data.weights,
    }


def save(model: "Regressor", path: Path, attachment: dict[str, Any] | None = None) -> None:
    """Write a fitted model, and optionally JSON data that belongs with it."""
    state = model._state
    found, scaling, training = state.coefficients, state.space.scaling, state.training
    header = {
        "format": FORMAT,
        "version": VERSION,
        "kernel": state.space.kernel,
        "params": model._model_params(),
        "fit_intercept": state.fit_intercept,
        "flat": state.flat,
        "labels": state.labels,
        "training_rows": training and training.n_active,
        "report": asdict(found.report),
        "attachment": attachment,
    }
    arrays: Arrays = {
        "header": np.frombuffer(json.dumps(header, default=_to_json).encode(), np.uint8),
        **_pack_data("", state.data),
        **_pack_data("training.", training.rows if training else None),
        "alphas": state.alphas,
        "dual": found.dual,
        "intercept": found.intercept,
        "slopes": found.slopes,
        **(vars(scaling) if scaling else {}),
    }
    with replacing(path) as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def _read_state(header: dict[str, Any], arrays: Arrays) -> State:
    def read(name: str, *shape: int) -> Array:
        if arrays[name].shape != shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, not {shape}")
        return np.asfortranarray(as_floats(arrays[name], name))

    def read_data(prefix: str) -> Data:
        X = _unpack_rows(f"{prefix}X", arrays)
        y = read(f"{prefix}y", X.shape[0], len(arrays["alphas"]))
        return Data(X, y, as_weights(arrays.get(f"{prefix}weights"), len(y)))

    data = read_data("")
    (n, d), t = data.X.shape, data.y.shape[1]
    rows = read_data("training.") if "training.y" in arrays else None
    if rows and rows.X.shape[1] != d:
        raise ValueError(f"its training rows have shape {rows.X.shape}, for {d} features")
    kernel = _kernel(header["kernel"])._resolved(d)
    if kernel.name == "precomputed" and n != d:
        raise ValueError(f"its precomputed kernel has shape {data.X.shape}")
    scaling = Scaling(read("mean", d), read("deviation", d)) if "mean" in arrays else None
    report = header["report"] | {"abandoned": tuple(header["report"]["abandoned"])}
    return State(
        Space(kernel, scaling),
        data,
        read("alphas", t),
        header["fit_intercept"],
        Coefficients(
            read("dual", n, t),
            read("intercept", t),
            read("slopes", d, t) if isinstance(kernel, Linear) else None,
            FitReport(**report),
        ),
        header["flat"],
        None if header["labels"] is None else tuple(header["labels"]),
        None if header["training_rows"] is None else Training(header["training_rows"], rows),
    )


# What zipfile, NumPy and json raise on bytes that are not what they should be.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError),
)


def load_with_attachment(path: Path) -> tuple["KRRModel", dict[str, Any] | None]:
    from cykrr._estimators.model import KRRModel

    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= VERSION:
                    params = header["params"]
                    if isinstance(params["kernel"], dict):
                        params["kernel"] = _kernel(params["kernel"])
                    model = KRRModel(**params)
                    model._fitted = _read_state(header, dict(archive))
                    return model, header["attachment"]
        except _DAMAGE as error:
            raise ValueError(
                f"{os.fspath(path)} is not a cykrr model file, or is truncated or damaged "
                f"({error}). Copy it again, or save the model again."
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {header['version']}, from a newer cykrr; this one "
        f"reads up to version {VERSION}. Upgrade cykrr."
    )
