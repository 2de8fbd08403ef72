"""Samplers in Numba. They reach a model only through addresses, so one compiled copy serves every model."""
