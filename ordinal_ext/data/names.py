"""Finds columns by name, in a file and in a data frame alike."""

from collections.abc import Iterable

from ordinal_ext.data.cells import name_key
from ordinal_ext.data.messages import quote


class ColumnIndex:
    """Case, spacing and underscores count only where they tell two columns apart."""

    def __init__(self, names: Iterable[str], source: str) -> None:
        self._names, self._source = list(names), source
        self._columns: dict[str, list[int]] = {}
        for column, name in enumerate(self._names):
            self._columns.setdefault(_key(name), []).append(column)

    def find(self, name: str) -> int | None:
        return self.match([name])[0]

    def match(self, wanted: Iterable[str]) -> list[int | None]:
        """Each name's column. Where both t and T are wanted, neither stands in for the other."""
        names = list(wanted)
        exact, found = set(names), {}
        taken: set[int] = set()
        for name in dict.fromkeys(names):
            alike = self._columns.get(_key(name), [])
            columns = [column for column in alike if self._names[column] == name]
            columns = columns or [
                c for c in alike if self._names[c] not in exact and c not in taken
            ]
            if len(columns) > 1:
                raise ValueError(
                    f"{self._source}: columns {columns[0] + 1} and {columns[1] + 1} are both named "
                    f"{quote(name)}; rename one"
                )
            taken.update(columns)
            found[name] = columns[0] if columns else None
        return [found[name] for name in names]


def _key(name: str) -> str:
    return name_key(name).replace(" ", "")
