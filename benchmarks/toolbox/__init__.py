"""The ensemble beside emcee, and SMC and ADVI beside PyMC: `python -m benchmarks.toolbox --help`."""
