"""From a file to the estimator that it holds."""

from typing import Any, BinaryIO

from cykrr._estimators.classifier import KRRClassifierCV
from cykrr._estimators.model import KRRModel
from cykrr._fitted import storage
from cykrr._types import FilePath


def read_with_attachment(file: BinaryIO, path: FilePath) -> tuple[Any, dict[str, Any] | None]:
    saved = storage.read(file, path)
    model = KRRModel(**saved.params)
    model._fitted = saved.state
    if saved.classes is None:
        return model, saved.attachment
    try:
        return KRRClassifierCV._from_saved(model, saved.classes), saved.attachment
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}). Save the model again.") from error


def load(path: FilePath) -> KRRModel | KRRClassifierCV:
    """Open a model file, of any format version so far.

    Parameters
    ----------
    path : str or path-like
        A file that `save` or `cykrr fit` wrote.

    Returns
    -------
    KRRModel or KRRClassifierCV
        The fitted model. A tuned one comes back with the parameters that its search chose.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, foreign, or from a newer release.
    """
    with open(path, "rb") as file:
        model: KRRModel | KRRClassifierCV = read_with_attachment(file, path)[0]
    return model
