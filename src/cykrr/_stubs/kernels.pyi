from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from cykrr._types import Array, Index, Reals

class Term(IntEnum):
    SQUARED_DIFFERENCE = ...
    ABSOLUTE_DIFFERENCE = ...
    PRODUCT = ...
    CHI_SQUARED = ...

class Profile(IntEnum):
    DECAY = ...
    MATERN_12 = ...
    MATERN_32 = ...
    MATERN_52 = ...
    POWER = ...
    TANH = ...

class Formula:
    term: Term
    profile: Profile
    scale: float
    offset: float
    degree: float
    weights: Array | None
    def __init__(
        self,
        term: Term,
        profile: Profile,
        scale: float,
        weights: Array | None,
        offset: float = 0,
        degree: float = 1,
    ) -> None: ...
    def apply_profile(self, sums: Array) -> None: ...
    def derivative(self) -> Formula: ...

class Tiles:
    rows: int
    cols: int
    single: bool

class StoredTiles(Tiles):
    def __init__(self, values: Reals, first: int) -> None: ...

class GatheredTiles(Tiles):
    def __init__(self, values: Array, rows: Index, cols: Index) -> None: ...

class Strips:
    def __init__(self, Z: Reals) -> None: ...

class DirectTiles(Tiles):
    def __init__(self, formula: Formula, X: Reals, Z: Strips) -> None: ...

class BlendTiles(DirectTiles):
    def __init__(
        self,
        formula: Formula,
        X: Reals,
        Z: Strips,
        rough: Formula,
        weight: float,
        rough_weight: float,
    ) -> None: ...

class GradientTiles(Tiles):
    def __init__(self, term: Term, X: Array, Z: Strips, slopes: Array) -> None: ...

class GemmRows:
    def __init__(self, given: Array, moved: Array, norms: Array | None) -> None: ...

class GemmTiles(Tiles):
    def __init__(self, formula: Formula, X: GemmRows, Z: GemmRows) -> None: ...

class Compressed:
    def __init__(self, values: Array, indices: Index, starts: Index) -> None: ...

class SparseRows:
    def __init__(self, formula: Formula, csr: Compressed, alone: Array) -> None: ...

class SparseTiles(Tiles):
    def __init__(
        self, formula: Formula, X: SparseRows, Z: SparseRows, columns: Compressed
    ) -> None: ...

class ScaledTiles(Tiles):
    def __init__(self, source: Tiles, weight: float) -> None: ...

class CombinedTiles(Tiles):
    def __init__(self, source: Tiles, other: Tiles, weight: float, multiply: bool) -> None: ...

class RoundedTiles(Tiles):
    def __init__(
        self, source: Tiles, quick: Tiles = ..., is_far: NDArray[np.bool_] = ...
    ) -> None: ...

def write_block(tiles: Tiles, out: Reals, threads: int) -> None: ...
def write_panel(
    tiles: Tiles, panel: Reals, diagonal: Array, scale: Array | None, threads: int
) -> None: ...
def add_product(tiles: Tiles, V: Array, out: Array, threads: int) -> None: ...
def add_symmetric_product(
    sources: list[Tiles],
    first: int,
    V: Reals,
    signed_cols: int,
    out: Array,
    threads: int,
    summing: int,
) -> None: ...
def add_residual_product(
    tiles: Tiles, weights: Array, V: Reals, R: Reals, out: Array, threads: int
) -> None: ...
def add_sparse_product(S: Compressed, tiles: Tiles, out: Reals, threads: int) -> None: ...
def add_gram(X: Array, G: Array, threads: int) -> None: ...
def solve_small(
    tiles: Tiles, diagonal: Array, Y: Array, spread: Array, C: Array
) -> tuple[float, float] | None: ...
