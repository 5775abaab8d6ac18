"""Reading a file as `jlr fit` does."""

import pytest

from jlr.files import delimited
from jlr.files.reading import read_table
from jlr.files.table import Hints
from jlr.tabular.dataset import prepare
from jlr.tabular.leaks import note_leaks
from jlr.tabular.roles import Choices


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that these short files have a head and several blocks, as long ones do."""
    monkeypatch.setattr(delimited, "_HEAD_CHARACTERS", 100)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1500)


@pytest.fixture
def read(tmp_path):
    def read(content, hints=None, name="data.csv", **choices):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(path, Hints(**hints or {}))
        notes = table.source.account(len(table))
        data = prepare(table, Choices(**choices), 1, False, notes)
        note_leaks(data, notes)
        return data, "\n".join(notes)

    return read
