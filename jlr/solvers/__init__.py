"""One loop, and the directions, line searches and preconditioners that plug into it."""
