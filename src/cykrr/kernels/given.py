from cykrr.kernels.base import Function  # noqa: F401
