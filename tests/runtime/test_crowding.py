"""The spare team that stops OpenMP's spinning on busy cores."""

import os
import sys
import threading

import pytest
from numpy.testing import assert_array_equal
from reference import sample

from cykrr import KRRModel
from cykrr._runtime import crowding

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="for GNU OpenMP on Linux")


@pytest.mark.parametrize(
    ("used", "preemptions", "keepers"), [(1.5, 120, 1), (1.98, 120, 0), (1.0, 3, 0)]
)
def test_only_preemptions_that_cost_time_start_a_spare_team(
    monkeypatch, used, preemptions, keepers
):
    monkeypatch.setattr(crowding, "_usage", lambda: (1.0, used, preemptions))
    crowding.crowding.dismiss()
    watch, before = crowding.Crowding(), threading.active_count()
    watch.give_way(2, 1)
    assert threading.active_count() == before + keepers
    watch.dismiss()
    assert threading.active_count() == before


@pytest.mark.parametrize("solver", ["cholesky", "vecchia_cg"])
def test_a_crowd_changes_no_bit(monkeypatch, solver):
    found = []
    for is_crowded in (False, True):
        monkeypatch.setattr(crowding.Crowding, "_is_crowded", lambda *_, answer=is_crowded: answer)
        found.append(KRRModel(solver=solver).fit(*sample(600)).dual_coef_)
    assert_array_equal(*found)


def test_a_fork_leaves_no_spare_team():
    crowding.crowding.dismiss()
    before = threading.active_count()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crowding.Crowding, "_is_crowded", lambda *_: True)
        crowding.crowding.give_way(2, 1)
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    assert threading.active_count() == before
