"""The files that a command is asked to write."""

import os
from pathlib import Path


def refuse_bad_outputs(outputs: dict[str, Path | None], *inputs: Path) -> None:
    """Refuse, before any long work, outputs that cannot be written or would destroy an input."""
    taken = dict.fromkeys(inputs, "an input")
    for option, path in outputs.items():
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue
        for other, role in taken.items():
            is_linked = path.exists() and other.exists() and path.samefile(other)
            if is_linked or path.resolve() == other.resolve():
                raise ValueError(f"{option} {path} would overwrite {role}. Choose another name.")
        if path.is_dir():
            raise ValueError(f"{option} {path} is a folder, and must name a file.")
        folder = path.resolve().parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ValueError(
                f"{option} {path}: its folder {'cannot be written' if folder.is_dir() else 'does not exist'}."
            )
        taken[path] = f"the file of {option}"
