"""Names for the splits that version 0.1 called `strict`, and that no longer are. Their files are left as they are."""

import re

_SUFFIXES = r"(-unofficial)?(-vocab\d+)?"
_WIKITEXT = rf"wikitext-(2|103)(-raw)?{_SUFFIXES}"
# The dataset's name, and how the audit's evidence on time begins.
_SIGNS = {
    "latest-year": (_WIKITEXT, "A proxy, the latest year"),
    "article-dates": (_WIKITEXT, "By the documents' dates"),
    "year-files": (rf"billion-word(-small)?{_SUFFIXES}", "Each sentence is dated by the first WMT11 year file"),
}
REMARKS = {
    "latest-year": (
        "Version 0.1 called this split strict. It sorts articles by the latest year that they name, which does not "
        "order them by age, so it is no split in time. Its figures do not compare with today's strict split."
    ),
    "article-dates": "Version 0.1 made this split from a table of article dates, and called it strict.",
}


def old_split_name(dataset: str, time_evidence: str) -> str | None:
    for name, (datasets, evidence) in _SIGNS.items():
        if re.fullmatch(datasets, dataset) and time_evidence.startswith(evidence):
            return name
    return None
