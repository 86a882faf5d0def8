"""This package's Numba routines, which its routes import on first use."""
