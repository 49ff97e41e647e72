"""A user's table of WikiText titles and their dates."""

from pathlib import Path

from benchmark.datamodules.errors import DataError
from benchmark.datamodules.periods import OPEN, Period
from benchmark.datamodules.readers.columns import DATE, ColumnSpec, normalize_name
from benchmark.datamodules.readers.dates import DateReader
from benchmark.datamodules.readers.tables import TableFile
from benchmark.datamodules.request import DataRequest

_ROLES = (ColumnSpec("title", None, ("title", "(article|page)(title|name)?|name", "id")), DATE._replace(flag=None))


class ArticleDates:
    """Titles are matched on letters and digits, since WikiText has spaced out their punctuation."""

    def __init__(self, path: Path, request: DataRequest) -> None:
        self._path = path
        self._matches = 0
        self._periods: dict[str, Period] = {}
        rows = [
            (where, *(cells[role.find(cells, where, required=True) or ""] for role in _ROLES))
            for where, cells in TableFile(path, request.encoding, _ROLES).rows()
        ]
        dates = DateReader(request.date_format, lambda: (value for _, _, value in rows), "give it one, or remove it")
        for where, title, value in rows:
            earliest, latest = period = dates.read(value, where)
            known = self._periods.get(normalize_name(str(title)), period)  # a title given twice spans both dates
            self._periods[normalize_name(str(title))] = min(earliest, known[0]), max(latest, known[1])
        self._periods.pop("", None)

    def find(self, title: str) -> Period:
        period = self._periods.get(normalize_name(title), OPEN)
        self._matches += period != OPEN
        return period

    def require_matches(self) -> None:
        if not self._matches:
            raise DataError(f"No title in {self._path} is that of an article: write them as in the lines '= Title ='.")
