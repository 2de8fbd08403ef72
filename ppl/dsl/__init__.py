"""The modelling language: expressions, distributions, tables and declarations."""
