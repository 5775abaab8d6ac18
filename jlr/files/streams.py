"""A file's bytes: read through the decompressor that its name asks for, and written atomically."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

_START_BYTES = 1 << 14


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Yield the decompressed content. Whatever goes wrong in reading it raises an OSError."""
    with ExitStack() as stack:
        with _as_os_errors():
            if path.suffix in (".zst", ".lz4"):  # pandas would take a truncated one for a shorter table
                from pyarrow import input_stream

                stream = stack.enter_context(input_stream(path))
            elif path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip", ".tar", ".zst"):
                from pandas.io.common import get_handle  # slow to import

                # The path is absolute, since pandas could take a relative one for a URL.
                handles = get_handle(path.absolute(), "rb", compression="infer", is_text=False)
                stream = stack.enter_context(handles).handle
            else:
                stream = stack.enter_context(path.open("rb"))
        yield io.BufferedReader(_Content(stream))


def start_of(path: Path) -> bytes:
    with opened(path) as stream:
        return stream.read(_START_BYTES)


def not_a_table(name: str) -> ValueError:
    return ValueError(
        f"{name} is not a table that jlr reads: CSV, TSV, Excel, Parquet, libsvm or npz. "
        "If it is compressed, its name must end in .gz, .bz2, .xz, .zst or .zip."
    )


class _Content(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _as_os_errors():
            return self._stream.readinto(buffer)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each decompressor has exceptions of its own for a damaged file, and they share no base."""
    try:
        yield
    except Exception as error:
        raise OSError(getattr(error, "strerror", None) or error) from error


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
