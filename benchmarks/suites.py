"""Every contestant and every row, in the order in which they run."""

from dataclasses import replace
from typing import Any

import numpy as np

from . import data, tasks
from .spec import Case, Contestant, Suite


def solver(name: str, cubic_flops: float | None = None) -> Contestant:
    return Contestant(f"cykrr `{name}`", "cykrr:model", {"solver": name}, cubic_flops)


CYKRR = Contestant("cykrr", "cykrr:model")
CHOLESKY, LU = solver("cholesky", 1 / 3), solver("lu", 2 / 3)
DROP_IN = Contestant("cykrr drop-in", "cykrr:drop_in")
SEARCH = Contestant("cykrr automatic search", "cykrr:automatic")
FIVE_FOLD = Contestant("cykrr 5-fold", "cykrr:search", {"cv": 5})
PER_FEATURE = Contestant(
    "cykrr", "cykrr:search", {"per_feature": True, "standardize": True, "fit_intercept": True}
)
SKLEARN = Contestant("scikit-learn", "sklearn:model", cubic_flops=1 / 3)
NYSTROEM = Contestant("`Nystroem` + `Ridge`", "sklearn:nystroem")
SERIAL_SEARCH = Contestant("`GridSearchCV`, one job", "sklearn:search", {"n_jobs": 1})
SCRIPT = Contestant("LAPACK script", "lapack:Script", cubic_flops=1 / 3)
KERNELFORGE = Contestant("kernelforge", "kernelforge:Model", cubic_flops=1 / 3)
HIMALAYA = Contestant("himalaya", "himalaya:model")
HIMALAYA_SEARCH = Contestant("himalaya", "himalaya:Search")


def settings(gamma: float | None = 0.1, alpha: Any = 0.01, **more: Any) -> dict[str, Any]:
    return {"kernel": "rbf", "gamma": gamma, "alpha": alpha, **more}


# Rows, then RBF settings: tuned on 3,000 rows, but for qm7's.
PUBLIC = {
    "kin40k": (40_000, settings(0.125, 1e-3)),
    "protein": (45_730, settings(1.11, 0.1)),
    "pol": (15_000, settings(0.115, 0.1)),
    "california": (20_433, settings(0.125, 0.01)),
    "power": (9_568, settings(0.25, 0.1)),
    "naval": (11_934, settings(0.667, 1e-6)),
    "qm7": (7_101, settings(0.0005, 1e-3)),
}
TABULAR = [source for source in PUBLIC if source != "qm7"]

# Rows, and the published test RMSE of a Gaussian process with one scale per feature.
FOLDED = {
    "yacht": (308, 0.16),
    "energy": (768, 0.46),
    "concrete": (1_030, 4.95),
    "airfoil": (1_503, 1.69),
}

GRID = {"gammas": np.geomspace(0.003, 0.3, 7), "alphas": np.geomspace(1e-5, 10, 7)}
DENSE_GRID = {"gammas": np.geomspace(1e-5, 10, 20), "alphas": np.geomspace(1e-12, 10, 40)}

# Rows, features, targets, gamma times features, alpha.
PLANNER_POINTS = [
    (100, 2, 1, 1, 1e-3),
    (100, 1_000, 10, 1, 1),
    (300, 10, 1, 10, 1e-6),
    (300, 30, 1_000, 0.1, 0.1),
    (1_000, 2, 1, 0.1, 1e-2),
    (1_000, 10, 1, 1, 1e-2),
    (1_000, 100, 100, 1, 1e-8),
    (2_000, 3, 10, 1, 1e-6),
    (2_000, 1_000, 1, 0.1, 1e-3),
    (2_000, 10, 1_000, 1, 1),
    (4_000, 2, 100, 1, 0.1),
    (4_000, 10, 1, 100, 1e-4),
    (4_000, 30, 3, 0.01, 10),
    (4_000, 5, 1, 1, 1e-8),
    (6_000, 300, 1, 1, 0.1),
    (6_000, 10, 30, 1, 1e-2),
    (8_000, 6, 1, 1, 1e-3),
    (12_000, 20, 1, 1, 1),
    (20_000, 2, 10, 10, 1e-4),
    (20_000, 8, 1, 0.1, 1e-2),
]


def generated(rows: int, task: Any = tasks.fit, title: str = "n = {rows:,}", **more: Any) -> Case:
    return Case(title, task, rows, **{"settings": settings()} | more)


def public(source: str, rows: int, task: Any = tasks.fit, **more: Any) -> Case:
    available, tuned = PUBLIC[source]
    fields = {"title": "{source}, n = {rows:,}", "settings": tuned} | more
    return Case(task=task, rows=min(rows, available), source=source, **fields)


def feature(title: str, **more: Any) -> Case:
    return generated(5_000, tasks.fit_and_predict, title, test_rows=5_000, **more)


def nystroem(rows: int, centres: int, task: Any = tasks.fit, **more: Any) -> Case:
    title, chosen = "n = {rows:,}, m = {n_centers:,}", settings(0.05, n_centers=centres)
    return generated(rows, task, title, settings=chosen, test_rows=50_000, **more)


def planner_point(rows: int, features: int, targets: int, scale: float, alpha: float) -> Case:
    title = "{rows:,} × {features:,}, t = {targets:,}, gamma {gamma:.2g}, alpha {alpha:g}"
    chosen, without = settings(scale / features, alpha), [LU] * (rows > 1_000)
    shape = {"features": features, "targets": targets, "test_rows": 200}
    return generated(rows, title=title, settings=chosen, without=without, **shape)


QM7 = public("qm7", 5_000, tasks.fit_and_predict, test_rows=2_000)

EXACT = [
    Suite(
        "public",
        [CYKRR],
        [CHOLESKY, SKLEARN, SCRIPT],
        [public(source, 10_000, headline="Fit {source}, {rows:,} rows") for source in TABULAR],
        columns=["solver", "difference"],
        summary=True,
    ),
    Suite(
        "rbf",
        [CYKRR, CHOLESKY],
        [SKLEARN, SCRIPT, KERNELFORGE, HIMALAYA],
        [
            generated(40, tasks.fit_and_serve, test_rows=40),
            generated(1_000, tasks.fit_and_serve),
            generated(
                10_000,
                tasks.fit_and_serve,
                test_rows=10_000,
                memory=True,
                without=[HIMALAYA],
                headline="Predict {test_rows:,} rows from {rows:,}",
            ),
            replace(QM7, without=[HIMALAYA]),
        ],
        lines=["peak memory", "share of GEMM rate", "difference"],
        columns=[],
    ),
    Suite(
        "public-small",
        [CYKRR],
        [SCRIPT, SKLEARN],
        [public(source, rows) for rows in (1_000, 4_000) for source in TABULAR],
        columns=["solver", "difference"],
        summary=True,
    ),
    Suite(
        "lu-factor",
        [Contestant("cykrr", "cykrr:lu", cubic_flops=2 / 3)],
        [Contestant("SciPy", "lapack:lu", cubic_flops=2 / 3)],
        [Case("n = {rows:,}", tasks.lu_factor, rows) for rows in (1_000, 2_000, 4_000, 10_000)],
        lines=["share of GEMM rate"],
    ),
    Suite(
        "lu-fit",
        [LU],
        [SKLEARN, Contestant("LAPACK script, `dgesv`", "lapack:Script", {"pivoting": True})],
        [generated(rows) for rows in (40, 1_000, 5_000)],
    ),
]

FEATURES = [
    Suite(
        "kernels",
        [CYKRR, DROP_IN],
        [SKLEARN],
        [
            feature("RBF"),
            feature("Laplacian", settings=settings(kernel="laplacian")),
            feature("Matérn", settings=settings(0.3, kernel="matern"), without=[DROP_IN]),
            feature("polynomial", settings=settings(kernel="polynomial")),
            feature("linear", settings=settings(None, kernel="linear")),
            feature("cosine", settings=settings(None, kernel="cosine")),
            feature("chi²", settings=settings(kernel="chi2"), form=data.positive),
            replace(
                QM7,
                title="Laplacian, qm7",
                settings=settings(0.0005, 1e-6, kernel="laplacian"),
                headline="Fit qm7, Laplacian, {rows:,} rows",
            ),
        ],
    ),
    Suite(
        "inputs",
        [CYKRR, DROP_IN],
        [SKLEARN],
        [
            feature("weights", form=data.weighted),
            feature("100 targets", targets=100),
            feature("10 alphas", targets=10, settings=settings(alpha=np.geomspace(1e-3, 1, 10))),
            feature(
                "precomputed", settings=settings(None, kernel="precomputed"), form=data.precomputed
            ),
            feature("sparse, 100,000 columns", settings=settings(0.02), form=data.sparse),
        ],
    ),
    Suite(
        "std",
        [CYKRR],
        [Contestant("`GaussianProcessRegressor`", "sklearn:FixedProcess")],
        [generated(5_000, tasks.predict_std, test_rows=5_000)],
    ),
    Suite(
        "intervals",
        [CYKRR],
        [],
        [public(source, 2_000, tasks.predict_interval, test_rows=4_000) for source in PUBLIC],
        columns=["coverage"],
    ),
]

TUNING = [
    Suite(
        "grid",
        [Contestant("cykrr leave-one-out", "cykrr:search"), FIVE_FOLD],
        [
            Contestant("`GridSearchCV`, all cores", "sklearn:search", {"n_jobs": -1}),
            SERIAL_SEARCH,
            HIMALAYA_SEARCH,
        ],
        [
            generated(40, settings=GRID),
            generated(
                2_000,
                settings=GRID,
                without=[SERIAL_SEARCH],
                headline="Tune a 7 × 7 grid, {rows:,} rows",
            ),
        ],
        lines=["test RMSE"],
        columns=[],
    ),
    Suite(
        "many-targets",
        [FIVE_FOLD],
        [HIMALAYA_SEARCH],
        [
            generated(
                2_000,
                targets=1_000,
                settings={
                    "gammas": [0.1],
                    "alphas": np.geomspace(1e-4, 100, 20),
                    "alpha_per_target": True,
                },
            )
        ],
        lines=["test RMSE"],
    ),
    Suite(
        "automatic",
        [SEARCH],
        [Contestant("cykrr 20 × 40 grid", "cykrr:search", DENSE_GRID)],
        [
            generated(1_000, title="generated, n = {rows:,}", settings={}),
            *(public(source, 1_000, settings={}) for source in ("kin40k", "california")),
            public("qm7", 1_000, title="qm7, Laplacian", settings={"kernel": "laplacian"}),
        ],
        lines=["validation RMSE"],
        columns=[],
    ),
    Suite(
        "per-feature-time",
        [PER_FEATURE],
        [Contestant("`GaussianProcessRegressor`", "sklearn:PerFeatureProcess")],
        [Case(name, tasks.first_fold, rows, source=name) for name, (rows, _) in FOLDED.items()],
        lines=["test RMSE"],
        columns=[],
    ),
    Suite(
        "per-feature-error",
        [PER_FEATURE],
        [],
        [
            Case(f"{name} (published: {published})", tasks.all_folds, rows, source=name)
            for name, (rows, published) in FOLDED.items()
        ],
        columns=["test RMSE"],
    ),
]

INTERFACES = [
    Suite(
        "shapes",
        [CYKRR, DROP_IN],
        [SKLEARN, SCRIPT],
        [
            generated(
                rows,
                tasks.fit_and_predict,
                "{rows:,} × {features:,}",
                features=features,
                test_rows=rows,
                settings=settings(1 / features),
            )
            for rows, features in [(5, 2), (200, 10), *((2_500, d) for d in (1, 50, 500, 5_000))]
        ],
    ),
    Suite(
        "avx2",
        [CYKRR, CHOLESKY],
        [SKLEARN, SCRIPT],
        [generated(rows, tasks.fit_and_predict, test_rows=rows) for rows in (1_000, 5_000)],
        environment={
            "CYKRR_SIMD": "avx2",
            "OPENBLAS_CORETYPE": "Haswell",
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        },
    ),
    Suite(
        "start-up",
        [CYKRR, DROP_IN],
        [SKLEARN, SCRIPT],
        [generated(40, tasks.start_up)],
        columns=[],
    ),
    Suite(
        "command-line",
        [Contestant("cykrr", "cykrr:CommandLine")],
        [
            Contestant("pandas + scikit-learn", "sklearn:TableScript"),
            Contestant("pyarrow, reading only", "pyarrow:Reader"),
        ],
        [
            generated(
                1_000,
                tasks.tables,
                "fit {rows:,} rows, predict {test_rows:,}",
                test_rows=1_000_000,
                memory=True,
            )
        ],
        lines=["peak memory"],
    ),
]

LARGE = [
    Suite(
        "nystroem",
        [CYKRR],
        [NYSTROEM],
        [
            *(nystroem(200_000, m, memory=True, without=[NYSTROEM]) for m in (250, 500, 1_000)),
            nystroem(200_000, 2_000, memory=True, headline="Fit by Nyström, {rows:,} rows"),
            nystroem(200_000, 4_000, memory=True, without=[NYSTROEM]),
        ],
        lines=["peak memory", "test RMSE"],
        columns=[],
    ),
    Suite(
        "planner",
        [CYKRR],
        [CHOLESKY, solver("mixed_cg"), solver("lowrank_cg"), LU],
        [planner_point(*point) for point in PLANNER_POINTS],
        columns=["solver", "difference"],
        summary=True,
        cut_off=True,
    ),
    Suite(
        "california",
        [CYKRR, SEARCH],
        [CHOLESKY],
        [public("california", 20_000, test_rows=433)],
        lines=["test RMSE", "difference"],
        columns=[],
    ),
    Suite(
        "large",
        [CYKRR],
        [],
        [
            public("kin40k", 30_000, tasks.fit_and_verify, memory=True),
            public(
                "protein",
                45_730,
                tasks.fit_and_verify,
                title="protein, n = {rows:,}, within {max_memory}",
                settings=PUBLIC["protein"][1] | {"max_memory": "2GB"},
                memory=True,
            ),
            generated(
                100_000,
                tasks.fit_and_verify,
                "smooth kernel, n = {rows:,}, within {max_memory}",
                settings=settings(0.01, 0.1, max_memory="4GB"),
                memory=True,
            ),
        ],
        columns=["peak memory", "solver", "residual"],
    ),
    Suite(
        "dask",
        [Contestant("two workers", "cykrr:on_dask", {"workers": 2})],
        [Contestant("one worker", "cykrr:on_dask", {"workers": 1})],
        [nystroem(2_000_000, 500, tasks.fit_on_dask)],
    ),
    Suite(
        "memory-mapped",
        [CYKRR],
        [],
        [nystroem(n, 1_000, form=data.memory_mapped, memory=True) for n in (10**6, 10**7)],
        columns=["peak memory", "test RMSE"],
    ),
]

SUITES = [*EXACT, *FEATURES, *TUNING, *INTERFACES, *LARGE]
