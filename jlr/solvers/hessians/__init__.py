"""Models of the Hessian, which give Newton's direction and an estimate of the gap."""
