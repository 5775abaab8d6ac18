"""jlr raced against its peers. Run `python -m bench --help`."""
