"""The exam's result: how often a study agrees with what is published of far larger models. `make exam` writes it."""

from pathlib import Path

import msgspec

from benchmark.board.text_table import Section, TextTable
from benchmark.common.paths import ROOT
from benchmark.errors import BoardError
from benchmark.records.record import Place

FILE = "exam.json"
SHIPPED = ROOT / "configs" / FILE


class Item(msgspec.Struct):
    change: str
    kind: str
    model: str
    against: str
    expected: str  # `better` or `equivalent`
    evidence: str  # published elsewhere
    verdict: str
    percent: float
    percent_low: float
    percent_high: float
    seed_differences: list[float]  # in nats a token, like the next
    document_differences: list[float]
    document_tokens: list[int]
    baseline_loss: float

    @property
    def agrees(self) -> bool:
        return self.percent < 0 if self.expected == "better" else self.verdict not in ("better", "worse")

    @property
    def is_clearly_wrong(self) -> bool:
        return self.percent_low > 0 if self.expected == "better" else not self.agrees


class Exam(msgspec.Struct):
    setting: dict[str, str]  # the fields of a Place
    items: list[Item]

    def score(self) -> str:
        differences, nulls = (
            [item.agrees for item in self.items if item.expected == expected] for expected in ("better", "equivalent")
        )
        sentence = (
            f"had the published sign on {sum(differences)} of {len(differences)} changes whose effect at scale is "
            f"known, and called {nulls.count(False)} of {len(nulls)} ties a win."
        )
        for how, clearly in (
            ("It was clearly wrong on", True),
            ("Within its interval, it had the wrong sign on", False),
        ):
            failed = [item for item in self.items if not item.agrees and item.is_clearly_wrong == clearly]
            if failed:
                sentence += f" {how} {'; '.join(f'{item.kind} ({item.change})' for item in failed)}."
        return sentence


def read(path: Path) -> Exam | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Exam)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise BoardError(f"{path} is no result of the exam ({error}). Move it, or run `make exam` again.") from None


def quotation(place: Place) -> str:
    if not (exam := read(SHIPPED)):
        return ""
    if exam.setting == place._asdict():
        return f"In pplboard's exam, studies of this text and size {exam.score()}"
    return f"This text and size have not taken the exam. Default studies, on {exam.setting['dataset']}, {exam.score()}"


def section(exam: Exam) -> Section:
    lines = [
        [
            item.change,
            item.expected,
            f"{item.percent:+.1f}% ({item.percent_low:+.1f}% to {item.percent_high:+.1f}%)",
            str(len(item.seed_differences)),
            item.verdict,
            "yes" if item.agrees else "no",
            item.evidence,
        ]
        for item in exam.items
    ]
    header = ["Change", "At scale", "Change in perplexity here", "Seeds", "Verdict", "Agrees", "Published elsewhere"]
    method = (
        "Each line is a study, with its 95% interval; below zero, the change is a gain. Many of the true gains are "
        "under the margin of a verdict, so the sign is scored apart from that. With so few pairs the score is rough: "
        "a setting that is right 4 times in 5 gets from 7 to 11 of 11. Most of the published figures were read at "
        "second hand."
    )
    opening = f"A study on {exam.setting['dataset']}, at the {exam.setting['budget']} budget, {exam.score()}"
    return Section([opening, TextTable(header, "llrrlll", lines), method])
