"""When the pages of WikiText's articles were made, as far as the ids in `wikitext-ids.tsv` tell."""

import math
import re
from bisect import bisect

from benchmark.datamodules.corpora import published
from benchmark.datamodules.periods import OPEN, Period, month_period, year_period
from benchmark.datamodules.tokenizers.words import UNKNOWN

# Where valid and test begin, and where test ends. Wikidata took in the pages that already existed in no useful
# order, so only these bands tell time. Page ids rise with time, and are cut where they agree best with the bands.
WIKIDATA_CUTS = (13_000_000, 17_000_000, 26_000_000)
PAGE_CUTS = (38_600_000, 42_800_000, 52_200_000)
# The months of those page ids, interpolated between pages whose days are known.
CUTS = "2013-03,2014-05"
_PERIODS = (
    (-math.inf, month_period(2013, 2)[1]),
    (month_period(2013, 3)[0], month_period(2014, 4)[1]),
    (month_period(2014, 5)[0], year_period(2016)[1]),
)
METHOD = (
    "Ordered by when the pages were made: train has Wikidata ids below Q13M, valid to Q17M and test to Q26M, unless "
    "a page id says otherwise. Where page ids can check the bands, the held-out page is the younger in 90% of pairs "
    "(92% in WikiText-103). The dates are estimates, and all the text is from one 2016 snapshot."
)


def creation_period(wikidata: str, page_id: str) -> Period:
    """Two ids that disagree give a period across a cut. An id that is later than the snapshot tells nothing."""
    bands = [bisect(WIKIDATA_CUTS, int(wikidata[1:]))] if wikidata else []
    bands += [bisect(PAGE_CUTS, int(page_id))] if page_id else []
    bands = [band for band in bands if band < len(_PERIODS)]
    return (_PERIODS[min(bands)][0], _PERIODS[max(bands)][1]) if bands else OPEN


def _letters(title: str) -> str:
    """WikiText has spaced out the punctuation of titles."""
    return re.sub(r"[\W_]+", "", title)


class PageOrder:
    def __init__(self) -> None:
        rows = published.table("wikitext-ids.tsv")
        self._by_title = {_letters(row["title"]): row for row in rows}
        self._by_place = {row["place_in_wikitext_2"]: row for row in rows}

    def find(self, title: str, place: str | None) -> tuple[str, Period] | None:
        """Wikipedia's title, and the period. `place` in WikiText-2, as `train 3`, finds a title that has lost words."""
        if UNKNOWN in title:
            row = self._by_place.get(place) if place else None
            if row and not re.fullmatch(".*".join(map(_letters, title.split(UNKNOWN))), _letters(row["title"])):
                return None
        else:
            row = self._by_title.get(_letters(title))
        return (row["title"], creation_period(row["wikidata"], row["page_id"])) if row else None
