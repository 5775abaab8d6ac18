"""The design matrix, as the caller holds it and as an operator for the solver."""
