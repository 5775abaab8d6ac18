"""What planning knows of the options."""

from typing import Any, NamedTuple

from jlr.host.inputs.options import Options


class Request(NamedTuple):
    """It holds no arrays, so that each plan is made once: on a small problem that takes as long as a step."""

    solver: Any = "auto"
    line_search: str = "auto"
    has_kinks: bool = False
    allows_shortcuts: bool = True
    history_length: int = 0
    n_sigmas: int = 1
    """Of the whole grid."""
    is_well_posed: bool = False
    """Whether every lane penalises every column, and conjugate gradients can tell their own gap."""
    is_one_firm_ridge: bool = False
    """Whether there is one lane, with a ridge strong enough to keep them fast on dense data too."""

    @classmethod
    def of(cls, options: Options) -> "Request":
        # A power of two, so that nearby limits share a compiled program.
        history_length = 1 << max(10, options.iteration_limit.bit_length()) if options.history else 0
        return cls(
            options.solver, options.line_search, options.has_kinks, options.allows_shortcuts, history_length
        )
