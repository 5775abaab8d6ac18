"""The objective: its value, gradient and curvature at a point, and along a line."""
