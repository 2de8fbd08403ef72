"""Posteriors beyond the reference set, on its data: ten more models, and other spellings of its own."""

MODELS = {
    "breeding": ("GLM_Binomial_data", "beta"),
    "rasch": ("lsat_data", "difficulty spread"),
    "shrubs": ("mesquite", "beta sigma"),
    "party": ("nes1992", "cuts beta"),
    "leaning": ("nes1992", "alpha beta"),
    "robust_radon": ("radon_mn", "mu spread county beta freedom sigma"),
    "overdispersed": ("traffic_accident_nyc", "beta dispersion"),
    "volatility": ("garch", "level step memory mu"),
    "top_coded": ("earnings", "beta shape"),
    "hospitals": ("surgical_data", "mean weight rate"),
}
"""The data of each further model, and the variables that are compared."""
