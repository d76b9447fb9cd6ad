from decimal import Decimal

import numpy as np


def mapped(core, profile, x):
    values = np.array(x, dtype=float)
    core.Formula(core.Term.PRODUCT, profile, 1, None).apply_profile(values)
    return values


def test_exp_is_within_about_one_ulp(core):
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 2, 2000), rng.uniform(0, 700, 1000), np.geomspace(1e-20, 1, 200)]
    found = mapped(core, core.Profile.DECAY, x)
    errors = [float(Decimal(e) - Decimal(-s).exp()) for s, e in zip(x, found, strict=True)]
    assert np.max(np.abs(errors) / np.spacing(found)) < 1.25


def test_exp_is_exact_at_both_ends(core):
    assert mapped(core, core.Profile.DECAY, [0, 750, 1e300, np.inf]).tolist() == [1, 0, 0, 0]


def test_tanh_keeps_its_relative_accuracy_near_zero(core):
    x = np.r_[np.geomspace(1e-200, 1e3, 2000), np.linspace(-20, 20, 2001), -np.inf]
    np.testing.assert_array_max_ulp(mapped(core, core.Profile.TANH, x), np.tanh(x), 5)
