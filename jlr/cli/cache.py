"""The command's compilation cache."""

import os
import warnings
from contextlib import suppress

import jax
import platformdirs

_LARGEST_BYTES = 256 << 20


def keep_compiled_programs() -> None:
    """Use a folder that only this user can write, since whoever can write it can run code as the user."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with suppress(OSError, RuntimeError):  # without a cache, jlr is only slower to start
        folder = platformdirs.user_cache_path("jlr")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        is_private = os.name != "posix" or (
            folder.stat().st_uid == os.getuid() and not folder.stat().st_mode & 0o077
        )
        if is_private and os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _LARGEST_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
