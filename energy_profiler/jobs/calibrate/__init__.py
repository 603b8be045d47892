"""Fits a board's profile to measured models. Importing this package's modules loads NumPy and SciPy."""
