"""Finding a model's columns in a new file."""

from dataclasses import replace
from typing import NamedTuple

from jlr.files.table import Table, position_name
from jlr.text.phrases import counted, listed


class Expected(NamedTuple):
    """The columns of a model's training file."""

    everything: list[str]
    needed: list[str]
    target: str
    weights: str | None

    def renamed(self, table: Table, remarks: set[str]) -> Table:
        """Give the table the model's names: by name, or by position if either file had no header."""
        unnamed = list(map(position_name, range(len(self.everything) - 1)))
        has_names = (
            self.everything[:-1] != unnamed or table.sparse is not None or all(map(table.find, self.needed))
        )
        if not (table.source.has_header and has_names):
            return self._by_position(table, remarks)
        if (table.sparse is not None or table.source.matrix_width) and self.needed[0][1:].isdecimal():
            self._compare_matrix(table, remarks)
        if absent := [name for name in self.needed if table.find(name) is None]:
            raise ValueError(
                f"{table.source.name} has no column {listed(absent)}, which the model needs. "
                f"It has {listed(table.names, 30)}. If those are no names, pass --no-header."
            )
        found = {name: table.find(name) for name in (*self.needed, self.target, self.weights) if name}
        renamed = {name: table.columns[own] for name, own in found.items() if own in table.columns}
        return replace(table, columns=table.columns | renamed)

    def _by_position(self, table: Table, remarks: set[str]) -> Table:
        unlabelled = [name for name in self.everything if name != self.target]
        for names in (self.everything, unlabelled, [name for name in unlabelled if name in self.needed]):
            if len(names) == len(table.columns):
                remarks.add(f"Matched the columns by position, as {listed(names)}.")
                return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
        raise ValueError(
            f"{table.source.name} has {len(table.columns)} columns, which without a header are matched by "
            f"position. The training file had {len(self.everything)}, with the target."
        )

    def _compare_matrix(self, table: Table, remarks: set[str]) -> None:
        """A matrix's columns have only numbers for names, so a shift or another width would go unnoticed."""
        known, own = _numbers(self.everything), _numbers(table.names)
        width, new = table.source.matrix_width, own - known
        is_shifted = 0 in new or (0 in known - own and max(known) + 1 in new)
        if is_shifted or (width is not None and (width <= max(known) or (new and table.sparse is None))):
            found, expected = (
                f"x{min(names, default=0)} to x{max(names, default=0)}" for names in (own, known)
            )
            raise ValueError(
                f"{table.source.name} has the columns {found}, and the training file had {expected}. "
                "Both must count from the same number."
            )
        if new:
            remarks.add(f"Ignored {counted(len(new), 'column')} that training never saw.")


def _numbers(names: list[str]) -> set[int]:
    return {int(name[1:]) for name in names if name[1:].isdecimal()}
