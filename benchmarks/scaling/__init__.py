"""Scaling studies of Shale. Run `python3 -m benchmarks.scaling --help`, and see docs/scaling.md."""
