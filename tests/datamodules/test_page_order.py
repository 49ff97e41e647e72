import gzip

import numpy as np
import pytest

from benchmark.datamodules.corpora import published
from benchmark.datamodules.corpora.page_order import CUTS, WIKIDATA_CUTS, PageOrder, creation_period
from benchmark.datamodules.periods import OPEN
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.request import DataRequest, parse_cuts


@pytest.mark.parametrize(
    ("wikidata", "page_id", "expected"),
    [
        ("Q12999999", "", "train"),
        ("Q13000000", "", "valid"),
        ("Q17000000", "", "test"),
        ("Q26000000", "", "no id"),
        ("", "", "no id"),
        ("", "40000000", "valid"),
        ("Q30000000", "1000", "train"),
        ("Q18000000", "44000000", "test"),
        ("Q18000000", "1000", "disagree"),
        ("Q5", "40000000", "disagree"),
    ],
)
def test_the_ids_give_the_side(wikidata, page_id, expected):
    period = creation_period(wikidata, page_id)
    first, last = np.searchsorted(parse_cuts(CUTS)[:2], period, "right")
    side = ("train", "valid", "test")[first] if first == last else "disagree"
    assert ("no id" if period == OPEN else side) == expected


@pytest.mark.parametrize(("small", "percent"), [(True, 90), (False, 92)])
def test_the_agreement_that_the_audit_states(small, percent):
    rows = [row for row in published.table("wikitext-ids.tsv") if row["wikidata"] and row["page_id"]]
    rows = [row for row in rows if row["place_in_wikitext_2"] or not small]
    items, pages = np.array([(int(row["wikidata"][1:]), int(row["page_id"])) for row in rows]).T
    train, heldout = pages[items < WIKIDATA_CUTS[0]], pages[(items >= WIKIDATA_CUTS[0]) & (items < WIKIDATA_CUTS[2])]
    assert round(100 * np.mean(heldout[:, None] > train)) == percent


def test_a_title_that_has_lost_words_is_found_by_its_place_alone():
    order = PageOrder()
    assert order.find("<unk> Mary Barker", "train 3") == order.find("Cicely Mary Barker", None)
    assert order.find("<unk> Mary Barker", "train 3")[0] == "Cicely Mary Barker"
    assert order.find("<unk> Mary Barker", "train 4") is None
    assert order.find("<unk>", None) is None


def test_real_parts_of_wikitext_103_and_the_raw_forms_get_the_same_sides(corpora, tmp_path):
    parts, raw = corpora / "wikitext-103-parts", corpora / "wikitext-2-raw"
    head = gzip.decompress((parts / "train-head.tokens.gz").read_bytes())
    for name, suffix in (("wikitext-103", "tokens"), ("wikitext-103-raw", "raw")):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"wiki.train.{suffix}").write_bytes(head)
    for side in ("valid", "test"):
        (tmp_path / "wikitext-103" / f"wiki.{side}.tokens.gz").symlink_to(parts / f"wiki.{side}.tokens.gz")
        (tmp_path / "wikitext-103-raw" / f"wiki.{side}.raw").symlink_to(raw / f"wiki.{side}.raw")
    for name in ("wikitext-103", "wikitext-103-raw"):
        prepared = prepare(DataRequest(name, data_dir=str(tmp_path)))
        assert (prepared.name, prepared.audit["time"]["status"]) == (f"{name}-unofficial", "inferred")
        assert [side["documents"] for side in prepared.audit["splits"].values()] == [233, 16, 8]
