"""`help()` is enough to use any public name, and its examples run."""

import doctest
import inspect

import pytest

import cykrr

MODULES = [cykrr.datasets, cykrr.linalg, cykrr.metrics, cykrr.plot, cykrr.sklearn]


def public(owner):
    return [getattr(owner, name) for name in dir(owner) if not name.startswith("_")]


def is_ours(thing):
    thing = getattr(thing, "fget", thing)
    return getattr(thing, "__module__", "").startswith("cykrr")


THINGS = [getattr(cykrr, name) for name in cykrr.__all__]
THINGS += [x for m in MODULES for x in public(m) if getattr(x, "__module__", "") == m.__name__]
THINGS = [thing for thing in THINGS if callable(thing)]
CLASSES = [thing for thing in THINGS if inspect.isclass(thing) and not issubclass(thing, Exception)]


@pytest.mark.parametrize("thing", THINGS, ids=lambda thing: thing.__name__)
def test_everything_public_is_described(thing):
    members = filter(is_ours, public(thing)) if inspect.isclass(thing) else ()
    assert [each for each in (thing, *members) if not inspect.getdoc(each)] == []


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_each_class_has_an_example_that_runs(kind):
    example = doctest.DocTestParser().get_doctest(kind.__doc__, {}, kind.__name__, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed
