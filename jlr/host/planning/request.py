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
    """Whether every lane penalises every column."""
    is_one_firm_ridge: bool = False
    """Whether there is one lane, whose ridge keeps conjugate gradients fast on dense data too."""
    block_size: int = 0
    """How many weakly penalised columns get a matrix of their own, in a fit that has none over all."""
    is_thorough: bool = False
    """Whether the usual model of the Hessian has failed, so that the fullest affordable one is due."""

    @classmethod
    def of(cls, options: Options) -> "Request":
        # A power of two, so that nearby limits share a compiled program.
        history_length = 1 << max(10, options.iteration_limit.bit_length()) if options.history else 0
        return cls(
            options.solver, options.line_search, options.has_kinks, options.allows_shortcuts, history_length
        )
