"""Fits on disk: a model as plain data, and the Zarr directory that holds it with its draws."""
