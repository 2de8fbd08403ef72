"""The scaling of large runs: with size, with cores, and beside NumPyro."""
