"""From a checked problem to its solution: plans, compiled programs, and second attempts."""
