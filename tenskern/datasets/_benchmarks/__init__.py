"""Loaders of the benchmark data sets, and their protocols."""
