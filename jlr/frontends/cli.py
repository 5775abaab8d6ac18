"""The `jlr` command. Each command imports what it needs, so that `--help` starts without JAX."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.callback()
def main() -> None:
    """Fast logistic regression on JAX."""


@app.command()
def demo() -> None:
    """Show the whole method on iris, offline, on one screen."""
    from jlr.frontends.demo import show

    show()
