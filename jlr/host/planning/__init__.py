"""The method, chunk sizes and compiler options that suit a shape."""
