"""Kernels, and the features that turn a kernel model into a linear one."""
