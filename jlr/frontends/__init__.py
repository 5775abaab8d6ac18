"""What users call from Python: the functions, the estimators and model files."""
