"""The board as a page of markdown, and as plain text for a terminal."""

import re
from collections.abc import Mapping, Sequence

from benchmark.board.stats.ranking import RankedRow, Table
from benchmark.board.views import captions
from benchmark.board.views.comparison import advice
from benchmark.board.views.literature import published_figures
from benchmark.board.views.text_table import TextTable, bullets, markdown
from benchmark.common.formatting import NONE, one_line

EMPTY = "There are no results yet. Make some with `run`."
INTRODUCTION = (
    "Lower is better. Numbers can be compared within one table, and never between two. A row's rank is one more than "
    "the number of rows that are clearly better, by a paired test at 95%, raised where needed so that ranks never "
    "fall. So rows may share a rank, and two rows whose intervals overlap may not."
)


def board_page(tables: Sequence[Table], pictures: Mapping[str, list[tuple[str, str]]]) -> str:
    """`pictures` has the captions and paths for each table's stem."""
    blocks = ["# Leaderboard", INTRODUCTION if tables else EMPTY]
    if summaries := summary_tables(tables):
        blocks += ["## Summary", "Test perplexity, with the rank in brackets."]
        for title, grid in summaries.items():
            blocks += [f"**{markdown(title)}**", grid.as_markdown()]
    if len(tables) > 1:
        blocks.append("\n".join(f"- [{_link_text(table.title)}](#{_anchor(table.title)})" for table in tables))
    for table in tables:
        blocks += _section(table, pictures.get(table.stem, []))
    return "\n\n".join(filter(None, blocks)) + "\n"


def terminal_text(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        lines = [table.title, *captions.table_remarks(table)]
        if table.data and table.data.audit:
            lines.append("; ".join(f"{check}: {finding['status']}" for check, finding in table.data.audit.items()))
        lines = [one_line(line) for line in lines]
        if any(row.runs for row in table.rows):
            lines.append(captions.quality_table(table).as_text())
        lines += [f"  {one_line(remark)}" for remark in captions.remarks_by_row(table, with_notes=False)]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) or EMPTY


def summary_tables(tables: Sequence[Table]) -> dict[str, TextTable]:
    """Models against datasets, for each budget and context."""
    groups: dict[str, list[Table]] = {}
    for table in tables:
        key = table.key
        if table.per == "tokens" and key.group == "main":
            slices = ", on slices" if key.budget == "smoke" else ""
            context = "" if key.context == "document" else f", {key.context} context"
            groups.setdefault(f"{key.budget} budget{slices}{context}", []).append(table)
    widest_first = sorted(groups, key=lambda title: (-len(groups[title]), title))
    return {title: _summary_table(groups[title]) for title in widest_first}


def _summary_table(tables: list[Table]) -> TextTable:
    columns = [{entry.row.name: entry for entry in table.entries} for table in tables]

    def heading(table: Table) -> str:
        key = table.key
        tokenizer = "" if key.tokenizer == "word" else f", {key.tokenizer}"
        data = f", {key.digest[:8]}" if table.shares_title else ""
        return f"{key.dataset} ({key.split}{tokenizer}{data})"

    fullest_first = sorted(columns, key=lambda column: -sum(bool(entry.rank) for entry in column.values()))
    names = dict.fromkeys(name for column in fullest_first for name in column)
    lines = [[name, *(_summary_cell(column.get(name)) for column in columns)] for name in names]
    return TextTable(["Model", *map(heading, tables)], "l" + "r" * len(tables), lines)


def _summary_cell(entry: RankedRow | None) -> str:
    if entry is None:
        return NONE
    if not entry.rank:
        return captions.rank_label(entry)
    outside = ", outside data" if entry.row.first.outside_data else ""
    return f"{captions.format_score(entry.row.loss(), 'tokens')} ({entry.rank}{outside})"


def _section(table: Table, pictures: list[tuple[str, str]]) -> list[str]:
    blocks = [f"## {markdown(table.title)}", *(f"> {markdown(remark)}" for remark in captions.table_remarks(table))]
    if table.data and table.is_primary:
        findings = [_finding(check, finding) for check, finding in table.data.audit.items()]
        blocks.append("\n".join(findings + [f"- {markdown(note)}" for note in table.data.notes]))
    blocks += [markdown(captions.data_sentence(table)), captions.quality_table(table).as_markdown()]
    blocks.append(bullets(captions.remarks_by_row(table, table.is_primary)))
    blocks += _literature(table)
    if table.is_primary:
        details = captions.cost_table(table), captions.conditions_table(table)
        blocks += [grid.as_markdown() for grid in details if grid.rows]
    if comparison := table.headline():
        sentences = [captions.verdict_sentence(comparison), *comparison.warnings(), *comparison.remarks()]
        blocks += [f"**Verdict.** {markdown(' '.join(sentences))}", *advice(comparison)]
    blocks += [f"![{_link_text(caption)}]({path})" for caption, path in pictures]
    blocks.append(f"This table as [CSV](tables/{table.stem}.csv) and [LaTeX](tables/{table.stem}.tex).")
    return blocks


def _finding(check: str, finding: Mapping[str, object]) -> str:
    status = f"- {markdown(check.capitalize())}: **{markdown(str(finding['status']))}**"
    return f"{status} – {markdown(str(finding['evidence']))}" if finding.get("evidence") else status


def _literature(table: Table) -> list[str]:
    figures = published_figures(table)
    if not figures:
        return []
    remark = "**Published figures**, not run here. Their authors chose their own model sizes and training budgets."
    if table.key.context != "stream" and any(figure.context == "stream" for figure in figures):
        remark += (
            " Those marked stream carry context from one document into the next, which the rows above do not;"
            " `--context stream` does."
        )
    lines = [[figure.model, f"{figure.test_perplexity}", figure.context, figure.source] for figure in figures]
    return [remark, TextTable(["Published model", "Test perplexity", "Context", "Source"], "lrll", lines).as_markdown()]


def _link_text(label: str) -> str:
    return markdown(label).replace("[", r"\[").replace("]", r"\]")


def _anchor(title: str) -> str:
    return re.sub(r"[^\w\- ]", "", one_line(title).lower()).replace(" ", "-")
