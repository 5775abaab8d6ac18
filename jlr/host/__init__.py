"""Everything between the caller and a compiled program: checks, precision, transfer, plans, warnings."""
