"""The exceptions and warnings that ppl raises."""


class ModelError(ValueError):
    """The model or its data is wrong. The message names the variable and, where there is one, the row."""


class SamplingError(RuntimeError):
    """A run cannot start or cannot go on. The message names the term and the values."""


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior. The message says what to try."""
