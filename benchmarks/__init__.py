"""Measurements of odtk against its peers. Run one with `python -m benchmarks.NAME`."""
