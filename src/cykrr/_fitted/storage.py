"""Model files: a NumPy .npz archive with a JSON header. docs/file-format.md describes them."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
lazy from scipy.sparse import csr_array

from cykrr._data.columns import Columns
from cykrr._data.gradients import read_gradients
from cykrr._data.power import Power
from cykrr._data.problem import Layout
from cykrr._data.scaling import Scaling
from cykrr._data.validation import Data, Gradients, as_floats, as_matrix, as_weights
from cykrr._data.warp import Warp
from cykrr._fitted import effects
from cykrr._fitted.archive import Arrays, read_arrays
from cykrr._fitted.calibration import Calibration, calibration_of
from cykrr._methods.choose import choose_method
from cykrr._methods.gradients import GradientDual
from cykrr._methods.neighbours.function import encoded_rows
from cykrr._methods.state import Expansion, FeatureSpace, Local, NoRows, Slopes, State
from cykrr._operators.leaves import Leaves, Tree, leaf_count
from cykrr._runtime.files import replacing
from cykrr._runtime.run import Run
from cykrr._solvers import FitReport
from cykrr._types import Array, FilePath, Rows
from cykrr.errors import LinAlgError
from cykrr.kernels import Kernel
from cykrr.kernels.catalog import as_kernel, from_saved

FORMAT = "cykrr model"
VERSION = 3
NEW_PARAMS = ("warp", "target_transform", "outliers", "n_neighbors", "gradient_alpha")  # since 3

Json = dict[str, Any]


class Saved(NamedTuple):
    """All that a file holds."""

    state: State
    params: Json  # the arguments of the `KRRModel` that gives this fit
    attachment: Json | None = None  # the command line's description of the table
    classes: Json | None = None  # a classifier's labels, and the calibration of their probabilities
    start: Callable[[], Run] = Run  # for what must be found from the rows before they are left out


def _to_json(value: object) -> object:
    if isinstance(value, Warp | Power):
        return value.to_json()
    if isinstance(value, Mapping):
        return dict(value)
    if callable(value):
        return as_kernel(value)._saved()
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # which likewise draws anew each time
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"a model file cannot hold the parameter {value!r}. Use pickle instead.")


def _pack_rows(name: str, X: Rows) -> Arrays:
    if isinstance(X, np.ndarray):
        return {name: X}
    parts: Arrays = {
        "data": X.data,
        "indices": X.indices,
        "indptr": X.indptr,
        "shape": np.array(X.shape),
    }
    return _pack_record(name, parts)


def _pack_data(prefix: str, data: Data) -> Arrays:
    weights = {} if data.weights is None else {f"{prefix}weights": data.weights}
    return _pack_rows(f"{prefix}X", data.X) | {f"{prefix}y": data.y} | weights


def _pack_gradients(state: State) -> Arrays:
    if not isinstance(state.method, GradientDual):
        return {}
    fields = asdict(state.method) | cast(Gradients, state.require_training().gradients)._asdict()
    return {name: np.asarray(values) for name, values in fields.items() if values is not None}


def _pack_training(state: State) -> Arrays:
    """The expansion and the training rows, which are the same rows unless there are centres."""
    expansion = state.expansion
    if expansion and state.method.n_centers is None:
        return {"dual": expansion.dual} | _pack_data("", state.require_training())
    training = _pack_data("training.", state.rows) if type(state.rows) is Data else {}
    if isinstance(state.terms, Local):
        leaves, expansion = state.terms
        training |= _pack_record("leaves", leaves.tree._asdict() | {"rows": leaves.rows})
    if expansion is None:
        return training
    rows, dual, used = expansion
    weights = np.zeros(len(dual))
    weights[used] = 1
    return {"dual": dual, "weights": weights} | _pack_rows("X", rows) | training


def _with_findings(saved: Saved, keep_rows: bool) -> State:
    """The state to write, with the calibration and the effects that it could no longer find."""
    whole = saved.state
    state = whole if keep_rows else whole.without_spare_rows()
    if type(state.rows) is not Data and not saved.classes:
        state = replace(state, rows=NoRows())
        # The loaded model refuses what this one does.
        with saved.start() as run, suppress(ValueError, MemoryError, LinAlgError):
            whole.space.kernel._require("predict_interval")
            calibration_of(whole, run)
            state = replace(state, rows=NoRows(effects.measure(whole, run)))
    if whole.calibration:
        return state
    own = whole.cache.get("calibration")
    return replace(state, calibration=own, calibrated_until=state.n_rows + 1)


def _pack_record(name: str, record: Arrays | None) -> Arrays:
    return {f"{name}.{key}": values for key, values in (record or {}).items()}


def save(saved: Saved, path: FilePath, keep_rows: bool) -> None:
    with replacing(path) as file:
        write(saved, file, keep_rows)


def write(saved: Saved, file: BinaryIO, keep_rows: bool = False) -> None:
    state = _with_findings(saved, keep_rows)
    columns, outliers = state.layout.columns, saved.params.get("outliers")
    params = saved.params | {"outliers": outliers and {int(k): v for k, v in outliers.items()}}
    gradients = _pack_gradients(state)
    is_new = (
        any([state.space.warp, state.transform, state.calibration, gradients, saved.classes])
        or any(params.get(name) is not None for name in NEW_PARAMS)
        or (columns and columns.needs_version_3)
    )
    arrays = {
        "alphas": state.alphas,
        "intercept": state.intercept,
        **({} if state.slopes is None else {"slopes": state.slopes}),
        **(vars(state.space.scaling) if state.space.scaling else {}),
        **_pack_training(state),
        **_pack_record("gradients", gradients),
        **_pack_record("calibration", state.calibration and vars(state.calibration)),
        **_pack_record("effects", state.rows.effects if isinstance(state.rows, NoRows) else None),
    }
    header = {
        "format": FORMAT,
        "version": VERSION if is_new else 2,
        "members": list(arrays),
        "kernel": state.space.kernel,
        "warp": state.space.warp,
        "transform": state.transform,
        "params": {k: v for k, v in params.items() if v is not None or k not in NEW_PARAMS},
        "fit_intercept": state.fit_intercept,
        "y_is_1d": state.layout.y_is_1d,
        "columns": columns and columns.to_json(),
        "targets": state.layout.targets,
        "outliers": state.outliers,
        "searched": state.searched,
        "centred": state.centred,
        "calibrated_until": state.calibrated_until,
        "n_rows": state.n_rows,
        "n_features": state.layout.n_features,
        "n_centers": state.method.n_centers,
        "n_neighbors": state.method.n_neighbors,
        "report": asdict(state.report),
        "classes": saved.classes,
        "attachment": saved.attachment,
    }
    # JSON has no infinity, so it becomes the text "Infinity".
    text = json.dumps(json.loads(json.dumps(header, default=_to_json), parse_constant=str))
    np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def _from_version_1(header: Json, arrays: Arrays) -> Json:
    n, d = (int(size) for size in (arrays["X"].shape if "X" in arrays else arrays["X.shape"]))
    active = int(np.count_nonzero(arrays["weights"])) if "weights" in arrays else n
    columns = Columns.from_version_1(header["labels"], header["attachment"])
    return header | {
        "columns": columns and columns.to_json(),
        "classes": None,
        "members": [],
        "y_is_1d": header["flat"],
        "n_rows": header["training_rows"] or active,
        "n_features": d,
        "n_centers": n if header["training_rows"] else None,
    }


class _Reader(NamedTuple):
    """Checked arrays, for d features and t targets."""

    arrays: Arrays
    d: int
    t: int

    def array(self, name: str, *shape: int) -> Array:
        if self.arrays[name].shape != shape:
            raise ValueError(f"{name} has shape {self.arrays[name].shape}, not {shape}")
        return np.asfortranarray(as_floats(self.arrays[name], name))

    def record(self, name: str) -> Arrays:
        return {
            key.removeprefix(f"{name}."): values.astype(values.dtype.newbyteorder("="))
            for key, values in self.arrays.items()
            if key.startswith(f"{name}.")
        }

    def rows(self, name: str) -> Rows:
        table: Any = self.arrays.get(name)
        if table is None:
            parts: Any = [self.arrays[f"{name}.{key}"] for key in ("data", "indices", "indptr")]
            table = csr_array(tuple(parts), tuple(self.arrays[f"{name}.shape"]))
        if table.shape[1] != self.d:
            raise ValueError(f"{name} has shape {table.shape}, for {self.d} features")
        return as_matrix(table, name)

    def data(self, prefix: str, targets: str) -> Data:
        X = self.rows(f"{prefix}X")
        y = self.array(targets, X.shape[0], self.t)
        return Data(X, y, as_weights(self.arrays.get(f"{prefix}weights"), len(y)))

    def leaves(self, space: FeatureSpace, data: Data, size: int) -> Leaves:
        rows, width = (
            self.record("leaves")["rows"].astype(np.intp),
            space.encode(data.X[:1]).shape[1],
        )
        if not np.array_equal(np.sort(rows), np.flatnonzero(data.row_weights)):
            raise ValueError("its leaves do not hold its rows")
        planes = self.array("leaves.planes", leaf_count(len(rows), size), width + 1)
        tree = Tree(
            self.array("leaves.origin", width), self.array("leaves.units", width), planes.copy("C")
        )
        with Run() as run:
            return Leaves.restored(tree, partial(encoded_rows, space, data.X), rows, size, run)


def _made[T](kind: Callable[..., T], fields: Json | None) -> T | None:
    return kind(**fields) if fields else None


def _read_state(header: Json, arrays: Arrays) -> State:
    d, t = header["n_features"], len(arrays["alphas"])
    read = _Reader(arrays, d, t)
    kernel = from_saved(header["kernel"])._resolved(d)
    scaling = (
        Scaling(read.array("mean", d), read.array("deviation", d)) if "mean" in arrays else None
    )
    method = choose_method(
        kernel, header["n_rows"], d, header["n_centers"], header.get("n_neighbors")
    )
    space = FeatureSpace(kernel, scaling, _made(Warp, header.get("warp")))
    rows: Data | NoRows = NoRows(read.record("effects"))
    terms: Any = None
    if "dual" in arrays or not (kernel._is_linear or (method.n_neighbors and not method.n_centers)):
        expansion = read.data("", "dual")
        kernel._check_saved(expansion.X)
        terms = Expansion(expansion.X, expansion.y, expansion.active)
        if method.n_centers is None:
            rows = replace(expansion, y=read.array("y", *expansion.y.shape))
    if "training.y" in arrays or method.n_neighbors:
        rows = read.data("training.", "training.y")
        if method.n_neighbors:
            terms = Local(read.leaves(space, rows, method.n_neighbors), terms)
    if saved := read.record("gradients"):
        assert isinstance(rows, Data)
        shape = rows.n_active, kernel._encoded(rows.X[:1]).shape[1]
        alpha = saved["gradient_alpha"].item() if "gradient_alpha" in saved else None
        method = GradientDual(alpha, read.array("gradients.tangents", *shape))
        gradients = read_gradients(saved["values"], saved.get("directions"), *rows.X.shape)
        rows = replace(rows, gradients=gradients)
    calibration, targets = read.record("calibration"), header.get("targets")
    columns = header["columns"] and Columns.from_json(header["columns"])
    if columns and len(columns.features) != d:
        raise ValueError(f"its columns make {len(columns.features)} features, not {d}")
    report = FitReport(**header["report"])
    return State(
        method,
        space,
        Layout(d, header["y_is_1d"], columns, targets and tuple(targets)),
        header["fit_intercept"],
        read.array("alphas", t),
        read.array("intercept", t),
        replace(
            report, backward_error=float(report.backward_error), abandoned=tuple(report.abandoned)
        ),
        header["n_rows"],
        rows,
        Slopes(read.array("slopes", d, t), terms) if kernel._is_linear else terms,
        _made(Power, header.get("transform")),
        tuple(header.get("outliers", ())),
        header.get("searched", False),
        _made(Calibration, calibration),
        float(header.get("calibrated_until", 2 * header["n_rows"])),
        header.get("centred", True),
    )


def _read_params(params: Json) -> Json:
    kernel: str | Kernel | Json = params["kernel"]
    outliers = params.get("outliers")
    return params | {
        "warp": _made(Warp, params.get("warp")),
        "target_transform": _made(Power, params.get("target_transform")),
        "outliers": outliers and {int(row): targets for row, targets in outliers.items()},
        "kernel": from_saved(kernel) if isinstance(kernel, dict) else kernel,
        "max_memory": np.inf if params["max_memory"] == "Infinity" else params["max_memory"],
    }


def read(file: BinaryIO, path: FilePath) -> Saved:
    try:
        arrays = read_arrays(file)
        header = json.loads(arrays["header"].tobytes())
        if header["format"] != FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] == 1:
            header = _from_version_1(header, arrays)
        if header["version"] <= VERSION:
            if missing := set(header["members"]) - arrays.keys():
                raise ValueError(f"it lacks {sorted(missing)}")
            state = _read_state(header, arrays)
            return Saved(
                state, _read_params(header["params"]), header["attachment"], header["classes"]
            )
    except MemoryError:
        raise
    except Exception as error:  # zipfile, NumPy and json raise a dozen types on wrong bytes
        raise ValueError(
            f"{path} is not a cykrr model file, or is truncated or damaged "
            f"({error}). Copy it again, or save the model again."
        ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer cykrr; this one "
        f"reads up to version {VERSION}. Upgrade cykrr."
    )
