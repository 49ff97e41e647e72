"""Made-up text that a model can learn from, for machines that hold no corpus."""

import json
from pathlib import Path

import numpy as np

_DOCUMENT_WORDS, _LINE_WORDS = 400, 20


def write_corpus(folder: Path, train_words: int, vocabulary: int) -> Path:
    """Words are drawn by Zipf's law, and half of the time a word is followed by its one fixed successor."""
    random = np.random.default_rng(0)
    chances = 1 / np.arange(1, vocabulary + 1)
    chances /= chances.sum()
    successors = random.choice(vocabulary, vocabulary, p=chances)
    folder.mkdir(parents=True)
    for side, words in {"train": train_words, "valid": train_words // 10, "test": train_words // 10}.items():
        documents = random.choice(vocabulary, (words // _DOCUMENT_WORDS, _DOCUMENT_WORDS), p=chances)
        for at in range(1, _DOCUMENT_WORDS):
            follows = random.random(len(documents)) < 0.5
            documents[follows, at] = successors[documents[follows, at - 1]]
        with (folder / f"{side}.jsonl").open("w") as file:
            for document in documents:
                lines = (" ".join(f"w{word}" for word in line) for line in document.reshape(-1, _LINE_WORDS))
                print(json.dumps({"text": "\n".join(lines)}), file=file)
    return folder
