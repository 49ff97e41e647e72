"""Measures the time and peak memory of estimating a count model on a large stand-in corpus.

python tools/bench_counts.py --data-dir DIR [--tokens 100000000] [--memory-gb 1]
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmark.common.source import Source
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.prepare import DataRequest, prepare
from benchmark.errors import ModelError
from benchmark.hardware import peak_memory
from benchmark.models.base.language_model import END
from benchmark.registry.loading import load_class

COMMON_WORDS = 100


def write_stand_in(path: Path, request: DataRequest, size: int, vocab_size: int) -> None:
    """Repeats a real train side, renaming all but its commonest words each time, so that new n-grams keep coming."""
    source = np.asarray(prepare(request).train.tokens)
    frequencies = np.bincount(source)
    frequencies[END] = len(source) + 1
    ranks = np.argsort(np.argsort(-frequencies, kind="stable"))
    generator = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, size, len(source)):
            stretched = ranks * generator.uniform(1, max(2, vocab_size / len(ranks)), len(ranks))
            renamed = np.minimum(np.where(ranks < COMMON_WORDS, ranks, stretched), vocab_size - 1)
            copy = renamed.astype(np.int32)[source[: size - start]]
            copy[-1] = END
            copy.tofile(file)


class AnonymousPeak(threading.Thread):
    """Samples the resident memory that no file backs, and that the system therefore cannot take back."""

    peak = 0

    def run(self) -> None:
        process = psutil.Process()
        while True:
            memory = process.memory_info()
            self.peak = max(self.peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.01)


def measure(options: argparse.Namespace, folder: Path) -> None:
    model: Any = load_class(Source.parse(options.model))(
        options.vocab_size, order=options.order, memory_gb=options.memory_gb
    )
    request = DataRequest(options.dataset, split="standard", data_dir=options.data_dir)
    # Built in another process, whose memory is not counted.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(write_stand_in, folder / "tokens", request, options.tokens, options.vocab_size).result()
    tokens = np.memmap(folder / "tokens", np.int32, "r")

    anonymous = AnonymousPeak(daemon=True)
    anonymous.start()
    wall, cpu = time.perf_counter(), time.process_time()
    model.estimate(tokens, folder)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    resident = peak_memory()

    keys = model.table.trie.keys
    place = "on disk" if isinstance(keys[-1].base, np.memmap) else "in memory"
    print(f"{model.name}, order {options.order}, {len(tokens):,} tokens, {options.vocab_size:,} words, {place}")
    print(f"n-grams by length: {' / '.join(f'{len(level):,}' for level in keys)}")
    print(f"model size: {sum(values.nbytes for values in model.table.arrays().values()) / 1e9:.2f} GB")
    print(f"time: {wall:.1f} s elapsed, {cpu:.1f} s of CPU")
    print(f"peak memory: {anonymous.peak / 1e9:.2f} GB anonymous, {resident / 1e9:.2f} GB RSS with mapped files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", help="where the dataset's files are; without it they are downloaded")
    parser.add_argument("--dataset", default="billion-word-small", help="the text that the stand-in is made from")
    parser.add_argument("--tokens", type=int, default=100_000_000)
    parser.add_argument("--vocab-size", type=int, default=793_471)
    parser.add_argument("--model", default="kneser-ney")
    parser.add_argument("--order", type=int, default=5)
    parser.add_argument("--memory-gb", type=float, default=0.0, help="the model's setting; 0 is automatic")
    parser.add_argument("--work-dir", type=Path, help="for the stand-in and the shards (default: the temporary folder)")
    options = parser.parse_args()
    if options.tokens < 1 or options.vocab_size < 2:
        parser.error("give at least 1 for --tokens, and at least 2 for --vocab-size")
    try:
        with tempfile.TemporaryDirectory(dir=options.work_dir) as folder:
            measure(options, Path(folder))
    except (DataError, ModelError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
