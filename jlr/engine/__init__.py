"""From checked input to a solution: one plan, and one executor that runs it."""
