"""The ODE solver. It is compiled only when a model has an ODE."""
