"""From a checked problem to its solution: first in the cheapest way, and at any doubt in a surer one."""
