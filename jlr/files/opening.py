"""A file's bytes, decompressed as its extension says."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
import pyarrow as pa

_START_BYTES = 1 << 14


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Yield the content. Whatever goes wrong in reading it raises an OSError."""
    from pandas.io.common import get_handle  # slow to import

    with ExitStack() as stack:
        with _as_os_errors():
            if path.suffix in (".zst", ".lz4"):  # pandas would take a truncated one for a shorter table
                stream = stack.enter_context(pa.input_stream(path))
            else:  # the path is absolute, since a relative name could pass for a URL
                stream = stack.enter_context(
                    get_handle(path.absolute(), "rb", compression="infer", is_text=False)
                ).handle
        yield io.BufferedReader(_Content(stream))


def start_of(path: Path) -> bytes:
    with opened(path) as stream:
        return stream.read(_START_BYTES)


def is_binary(path: Path) -> bool:
    return charset_normalizer.is_binary(start_of(path))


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
