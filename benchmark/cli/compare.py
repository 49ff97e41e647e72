"""`compare`: the verdict on two rows."""

import argparse
import json

from benchmark.board.stats.lookup import compare_rows
from benchmark.board.store import Store
from benchmark.board.views.comparison import format_comparison, plot_breakdown
from benchmark.cli import options
from benchmark.common.files import digest, file_stem
from benchmark.planning.model_specs import row_name
from benchmark.planning.names import dataset_name
from benchmark.planning.staleness import stale_keys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a row: a name, name[variant], or name@seed")
    parser.add_argument("b", metavar="B", help="the row to set it against")
    parser.add_argument("--json", action="store_true")
    options.add_row_filters(parser)


def main(args: argparse.Namespace) -> int:
    records = Store(args.out).load()
    names = [row_name(name, records) for name in (args.a, args.b)]
    args.dataset = dataset_name(args.out, args.dataset, {record.dataset for record in records})
    comparisons = compare_rows(records, names[0], names[1], stale_keys(records), **options.row_filters(args))
    if args.json:
        print(json.dumps([comparison.to_json() for comparison in comparisons], indent=1))
        return 0
    for comparison in comparisons:
        print(format_comparison(comparison))
        path = args.out / "comparisons" / f"{file_stem(*names)}_{digest(comparison.to_json())[:8]}.png"
        path.parent.mkdir(exist_ok=True)
        if plot_breakdown(comparison, path):
            print(f"The picture: {path}\n")
    return 0
