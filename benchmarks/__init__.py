"""Time, memory and accuracy of cykrr beside its peers: `python -m benchmarks --help`."""
