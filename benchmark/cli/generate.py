"""`generate`: what a trained model would say next."""

import argparse

from benchmark.cli import options


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument("prefix", nargs="?", default="", help="the text to go on from")
    parser.add_argument("--next", type=_positive, metavar="N", help="list the N likeliest next tokens instead")
    parser.add_argument("--length", type=_positive, default=50, help="tokens to generate (default: 50)")
    parser.add_argument("--temperature", type=float, default=1.0, help="default: 1")
    parser.add_argument("--greedy", action="store_true", help="always take the likeliest token")
    parser.add_argument("--top-k", type=_positive, default=0, metavar="K", help="sample among the K likeliest")
    parser.add_argument("--seed", type=int, help="repeats a sample")


def main(args: argparse.Namespace) -> int:
    model = options.trained_model(args)
    if args.next:
        for piece, probability in model.next_words(args.prefix, args.next):
            print(f"{probability:8.4f}  {piece!r}")
    else:
        temperature = 0 if args.greedy else args.temperature
        print(
            model.generate(args.prefix, length=args.length, temperature=temperature, top_k=args.top_k, seed=args.seed)
        )
    return 0
