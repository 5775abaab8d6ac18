"""Inference on unpenalised models, in NumPy: identification, standard errors, intervals and tables."""
