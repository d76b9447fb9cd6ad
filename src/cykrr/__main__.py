"""`python -m cykrr` is the `cykrr` command."""

from cykrr.cli import main

raise SystemExit(main())
