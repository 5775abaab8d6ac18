"""The one copy of X that a fit makes, and its layout on the devices."""
