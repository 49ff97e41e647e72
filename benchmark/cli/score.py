"""`score`: the probability of sentences under a trained model."""

import argparse
import bisect
import math
import sys
from pathlib import Path

from benchmark.cli import options
from benchmark.common.text import TextFile
from benchmark.datamodules.request import DataRequest
from benchmark.errors import UsageError
from benchmark.records.record import exp_or_inf

_GIVEN = "|||"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument(
        "sentences", nargs="*", metavar="SENTENCE", help=f"several are ranked; 'a {_GIVEN} b' scores b after a"
    )
    parser.add_argument("--file", help="a sentence on each line or row, in any form of --dataset; - for standard input")
    parser.add_argument("--text-column", help="of the file, if it is a table")
    parser.add_argument("--encoding", help="of the file, if not UTF-8, UTF-16 or Windows-1252")
    parser.add_argument("--tokens", action="store_true", help="show each token's surprisal")
    parser.add_argument("--json", action="store_true")


def main(args: argparse.Namespace) -> int:
    lines = list(args.sentences)
    if args.file:
        lines += _read(args)
    if not lines:
        raise UsageError("There is nothing to score. Give sentences, or --file with a sentence on each line.")
    pairs = [[part.strip() for part in line.split(_GIVEN, 1)] if _GIVEN in line else ["", line] for line in lines]
    scores = options.trained_model(args).score_all([text for _, text in pairs], [prefix for prefix, _ in pairs])
    order = sorted(range(len(scores)), key=lambda index: scores[index].bits)
    ascending = [scores[index].bits for index in order]
    ranks = [1 + bisect.bisect_left(ascending, score.bits) for score in scores]
    if args.json:
        rows = [
            {"prefix": pairs[index][0], "text": score.text, "rank": ranks[index], "unknown": score.unknown}
            | {name: getattr(score, name) for name in ("log_prob", "bits", "perplexity", "tokens")}
            for index, score in enumerate(scores)
        ]
        options.print_json(rows)
        return 0
    print(f"{'rank':>4} {'log prob':>10} {'bits':>9} {'perplexity':>11} {'tokens':>6} {'unknown':>7}  text")
    for index in range(len(scores)) if args.file else order:
        score = scores[index]
        numbers = (
            f"{score.log_prob:10.3f} {score.bits:9.2f} {score.perplexity:11.2f} {len(score.tokens):6} {score.unknown:7}"
        )
        print(f"{ranks[index]:4} {numbers} ", *lines[index].split("\n"))
        for piece, bits in score.tokens if args.tokens else []:
            print(f"{bits:25.2f}  {piece!r}")
    if args.file:
        bits, tokens = math.fsum(score.bits for score in scores), sum(len(score.tokens) for score in scores)
        nats = bits * math.log(2)
        print(f"{'all':>4} {-nats:10.3f} {bits:9.2f} {exp_or_inf(nats / tokens):11.2f} {tokens:6}")
    return 0


def _read(args: argparse.Namespace) -> list[str]:
    from benchmark.datamodules.corpora.local import read_sentences

    path = Path(args.file)
    if args.file != "-" and not path.is_fifo():
        if not path.exists():
            raise UsageError(f"There is no file {path}. Check the path.")
        return read_sentences(DataRequest(args.file, text_column=args.text_column, encoding=args.encoding))
    piped = TextFile(sys.stdin.buffer.read() if args.file == "-" else path, args.encoding)
    return [line.rstrip("\n") for line in piped.lines() if line.strip()]
