"""Writing a file so that a failure leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` only if the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or /dev/null must stay what it is
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written, because its folder does not exist.")
    draft = target.with_name(f".jlr-{secrets.token_hex(6)}.part")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
