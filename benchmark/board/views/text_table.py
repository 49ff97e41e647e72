"""Numbers as people read them, and users' text made harmless in each output format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

NONE = "-"
INFINITE = "inf"
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\ or a rule these would be read as its argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def perplexity(loss: float | None) -> str:
    """From nats, so that a loss of 800 still prints as a number."""
    if loss is None or not math.isfinite(loss):
        return NONE if loss is None else INFINITE
    if loss < math.log(1e6):
        value = math.exp(loss)
        return f"{value:,.{3 if value < 10 else 2 if value < 1000 else 0}f}"
    exponent, fraction = divmod(loss / math.log(10), 1)
    return f"{10**fraction:.1f}e{exponent:.0f}"


def bits(loss: float | None) -> str:
    return NONE if loss is None else f"{loss / math.log(2):.3f}"


def change(difference: float) -> str:
    """A difference in nats, as the change in perplexity."""
    if difference > math.log(10):
        return f"x{perplexity(difference)}"
    return f"{math.expm1(difference):+.2%}"


def count(value: float | None, suffixes: Sequence[str] = ("", "k", "M", "B", "T")) -> str:
    if value is None:
        return NONE
    step = 0
    while value >= 999.5 and step + 1 < len(suffixes):
        value, step = value / 1000, step + 1
    return f"{value:.3g}{suffixes[step]}"


def size(value: float | None) -> str:
    return count(value, (" B", " kB", " MB", " GB", " TB"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    if seconds < 99.5:
        return f"{seconds:.2g} s" if seconds >= 0.01 else "0.01 s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun.removesuffix('s') if number == 1 else noun}"


def one_line(text: str) -> str:
    """Without line breaks, terminal escapes or other control characters."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def shorten(text: str, width: int) -> str:
    """Cuts the middle, since variants of a model differ at the end."""
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width - width // 2) :]}"


def markdown(text: str) -> str:
    """Escapes only what would take effect, so that the source stays readable in a terminal."""
    active = r"[\\`*<|~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:]|^[#>]|^[-+](?= )"
    return re.sub(active, lambda match: f"\\{match[0]}", one_line(text))


def latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in one_line(text))


def spreadsheet(text: str) -> str:
    """A leading quote keeps a spreadsheet from running the cell as a formula."""
    text = one_line(text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


@dataclass
class Grid:
    """A table of text. `align` has an l or an r for each column."""

    header: list[str]
    align: str
    rows: list[list[str]]

    def without_empty_columns(self) -> "Grid":
        kept = [index for index in range(len(self.header)) if any(row[index] not in ("", NONE) for row in self.rows)]
        header, *rows = ([row[index] for index in kept] for row in (self.header, *self.rows))
        return Grid(header, "".join(self.align[index] for index in kept), rows)

    def as_text(self) -> str:
        lines = self._padded([[one_line(cell) for cell in row] for row in (self.header, *self.rows)])
        return "\n".join("  ".join(line).rstrip() for line in lines)

    def as_markdown(self) -> str:
        header, *rows = self._padded([[markdown(cell) for cell in row] for row in (self.header, *self.rows)])
        rule = [
            "-" * (len(cell) - 1) + (":" if side == "r" else "-") for cell, side in zip(header, self.align, strict=True)
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *rows))

    def as_latex(self) -> str:
        header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in (self.header, *self.rows))
        lines = [rf"\begin{{tabular}}{{{self.align}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}"])

    def _padded(self, lines: list[list[str]]) -> list[list[str]]:
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        return [
            [
                cell.rjust(width) if side == "r" else cell.ljust(width)
                for cell, width, side in zip(line, widths, self.align, strict=True)
            ]
            for line in lines
        ]
