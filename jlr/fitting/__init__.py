"""Fitting: the solver vmapped over lanes, sigma grids, and the results."""
