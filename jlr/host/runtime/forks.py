"""XLA's threads do not survive a fork, so a child of a process that has used JAX would wait for them forever.

jlr imports this module at once, to hear of every fork. So it must not import JAX.
"""

import os
import sys

_has_lost_threads = False


def _note_fork() -> None:
    global _has_lost_threads
    bridge = sys.modules.get("jax._src.xla_bridge")  # JAX has no public way to ask without starting
    _has_lost_threads = bool(getattr(bridge, "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_after_fork() -> None:
    if _has_lost_threads:
        raise RuntimeError(
            "This process was forked after its parent had used JAX, which cannot run in it. Start workers "
            'with multiprocessing.get_context("spawn") or joblib, or fit them all at once with jlr.fit_many.'
        )
