"""Notices when the quotes in a TSV file may be plain text, as they are in many."""

from collections.abc import Iterator


class QuoteCheck(Iterator[str]):
    """Passes lines on to a CSV parser, and compares each row with the lines that it came from."""

    def __init__(self, lines: Iterator[str], width: int, columns: list[int]) -> None:
        """`width` is the number of cells in the header, and `columns` are those that are read."""
        self._lines, self._width, self._columns = lines, width, columns
        self._taken: list[str] = []
        self._seen: set[tuple[int, bool]] = set()
        """The columns that had a cell with quotes: needlessly around it (True), or bare inside it."""

    def __next__(self) -> str:
        self._taken.append(next(self._lines))
        return self._taken[-1]

    def doubt(self, row: list[str]) -> str | None:
        """Why the row that was just parsed may be misread, or None."""
        taken, self._taken = self._taken, []
        if '"' not in taken[0]:
            return None
        plain = [line.rstrip("\r\n").split("\t") for line in taken if line.strip("\r\n")]
        if any(len(cells) != self._width for cells in plain):
            return None
        if len(plain) > 1:
            # Code that is indented with tabs has the right number of cells too, but no ids.
            columns = zip(row, zip(*plain, strict=True), strict=False)
            others = (cells for cell, cells in columns if "\t" not in cell)
            if any(all(cells) and len({c[0].isdigit() for c in cells}) == 1 for cells in others):
                return f"quotes join {len(plain)} lines into one row, but each looks like a row"
        elif len(row) == self._width:
            for column in self._columns:
                is_quoted = row[column] != plain[0][column]
                if is_quoted != ('"' in row[column]):
                    self._seen.add((column, is_quoted))
                    if (column, not is_quoted) in self._seen:
                        return "some cells are in quotes, but others hold quotes and are not"
        return None
