"""The `jlr` command."""
