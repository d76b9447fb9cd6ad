"""`cykrr info`: how this copy was built, and what it runs on."""

from argparse import Namespace

from cykrr import build_info


def run(args: Namespace) -> None:
    for name, value in build_info().items():
        print(f"{name}: {value}")
