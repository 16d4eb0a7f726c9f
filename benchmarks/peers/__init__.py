"""The comparisons that benchmarks/compare.py runs: a module for each group, with a function `run`."""
