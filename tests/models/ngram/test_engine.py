"""What holds for every count model."""

import math
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from benchmark.errors import ModelError
from benchmark.models.ngram.engine import counting
from benchmark.models.ngram.engine.workspace import Workspace, available_memory
from benchmark.models.ngram.interpolated import Interpolated
from benchmark.models.ngram.katz import Katz
from benchmark.models.ngram.kneser_ney import KneserNey
from benchmark.models.ngram.mle import MLE
from benchmark.models.ngram.unigram import Unigram

VARIANTS = [(Unigram, 1), *((kind, order) for kind in (MLE, Interpolated, Katz, KneserNey) for order in (1, 2, 5))]
every_variant = pytest.mark.parametrize(("kind", "order"), VARIANTS)
every_model = pytest.mark.parametrize(
    ("kind", "order"), [(Unigram, 1), (MLE, 3), (Interpolated, 4), (Katz, 4), (KneserNey, 4)]
)


def text(size, words, seed=0):
    """Skewed draws, with END the likeliest: short lines, some of them blank."""
    odds = 1 / np.arange(2, words + 2)
    return np.append(np.random.default_rng(seed).choice(words, size, p=odds / odds.sum()), 0).astype(np.int32)


def estimated(kind, tokens, vocab_size, work_dir=None, **settings):
    model = kind(vocab_size, **settings)
    model.estimate(np.asarray(tokens, np.int32), work_dir)
    return model


def row(tokens):
    return torch.tensor(np.asarray(tokens))[None].long()


TRAIN_SIDES = {
    "words, some never seen": (text(4000, 200), 230),
    "every word follows every other": (text(3000, 3), 3),
    "one line, repeated": ([1, 2, 3, 0] * 50, 5),
    "one line": ([1, 2, 1, 0], 4),
    "blank lines only": ([0, 0, 0], 2),
    "no word but END": ([0], 1),
}


@every_variant
@pytest.mark.parametrize("side", TRAIN_SIDES)
def test_sums_to_one_and_the_fast_path_agrees(kind, order, side):
    tokens, vocab_size = TRAIN_SIDES[side]
    model = estimated(kind, tokens, vocab_size, order=order)
    features = model.features(row([0, *tokens[:300], *text(300, vocab_size, seed=1)]))[0][0]
    log_probs = model.log_probs(features)
    if kind is MLE:
        assert model.has_seen(features)[: len(tokens[:300])].all()
        np.testing.assert_allclose(log_probs.exp().sum(1), model.has_seen(features), atol=1e-6)
    else:
        assert log_probs.isfinite().all()
        np.testing.assert_allclose(log_probs.exp().sum(1), 1, atol=1e-6)
    every_word = torch.arange(vocab_size).repeat(len(features))
    fast = model.target_log_probs(features.repeat_interleave(vocab_size, 0), every_word)
    np.testing.assert_allclose(fast, log_probs.flatten(), atol=1e-12)


@pytest.mark.parametrize("continuations", [False, True])
@pytest.mark.parametrize("memory", [1, 10**9])
def test_counts_equal_those_of_a_dictionary(continuations, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "SCAN", 100)
    tokens, order = text(9000, 12), 4
    plain, line = Counter(), [0]
    for word in tokens.tolist():
        line.append(word)
        plain.update(tuple(line[-length:]) for length in range(1, min(order, len(line)) + 1))
        line = line if word else [0]
    expected = dict(plain)
    if continuations:
        expected |= Counter(ngram[1:] for ngram in plain if len(ngram) > 1)
    with ExitStack() as files:
        counts = counting.count_ngrams(tokens, 12, order, continuations, Workspace(memory, 100, tmp_path, files))
    assert expected == {
        tuple(ngram): count
        for level in range(order)
        for ngram, count in zip(counts.trie.spell(level, slice(None)).tolist(), counts.levels[level], strict=True)
    }


def test_keys_too_wide_to_carry_their_index_are_still_sorted_stably():
    values, moved = counting._stable_sort(np.array([2**62, 5, 2**62, 5]))
    assert (values.tolist(), moved.tolist()) == ([5, 5, 2**62, 2**62], [1, 3, 0, 2])


@every_model
def test_shards_on_disk_give_the_same_model_and_leave_no_files(kind, order, tmp_path):
    text(12_000, 300).tofile(tmp_path / "tokens")
    tokens = np.memmap(tmp_path / "tokens", np.int32, "r")
    whole = estimated(kind, tokens, 320, order=order).table.arrays()
    sharded = estimated(kind, tokens, 320, tmp_path / "work", order=order, memory_gb=1e-5).table.arrays()
    assert whole.keys() == sharded.keys()
    for name in whole:
        np.testing.assert_array_equal(sharded[name], whole[name], strict=True)
    assert isinstance(sharded[f"weights-{order}"].base, np.memmap) == (order > 1)
    assert not list(tmp_path.glob("work/*"))


def test_a_work_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(ModelError, match=r"cannot be written to .*taken.*memory_gb"):
        estimated(KneserNey, text(1000, 9), 9, tmp_path / "taken", memory_gb=1e-6)


@pytest.mark.parametrize(
    ("entry", "folder", "limit", "used"),
    [("0::/job/step", "job", "memory.max", "anon"), ("4:memory:/job", "memory", "memory.limit_in_bytes", "total_rss")],
)
def test_memory_at_hand_heeds_an_enclosing_cgroup(tmp_path, entry, folder, limit, used):
    (tmp_path / "membership").write_text(f"2:cpu:/\n{entry}\n")
    (tmp_path / folder).mkdir()
    (tmp_path / folder / limit).write_text("5000\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 700\n{used} 1000\n")
    assert available_memory(tmp_path / "membership", tmp_path) == 4000
    (tmp_path / folder / limit).write_text("max\n")
    assert available_memory(tmp_path / "membership", tmp_path) > 5000


@every_model
def test_context_is_the_line_so_far_within_the_overlap(kind, order):
    model = estimated(kind, text(4000, 6), 6, order=order)
    tokens = row(text(60, 6, seed=2))
    whole = model(tokens)[0]
    overlap = model.context_window.overlap
    for cut in range(overlap + 1, tokens.shape[1]):
        assert torch.equal(model(tokens[:, :cut])[0], whole[:cut])
        assert torch.equal(model(tokens[:, cut - overlap :])[0, overlap:], whole[cut:])
    line = model(row([0, 1, 2]))[0]
    assert torch.equal(model(row([3, 4, 0, 1, 2]))[0, 2:], line)
    assert torch.equal(model(torch.tensor([[3, 4], [1, 2]]))[1], line[1:])


@pytest.mark.parametrize("kind", [MLE, Interpolated, Katz, KneserNey])
def test_an_order_beyond_the_longest_line_changes_nothing(kind):
    tokens, probe = [1, 2, 0, 2, 2, 1, 0, 0] * 5, row([0, 2, 2, 1, 1, 2, 2, 1, 2, 0, 1, 2])
    assert torch.equal(estimated(kind, tokens, 4, order=5000)(probe), estimated(kind, tokens, 4, order=6)(probe))


def test_a_long_run_of_back_offs_does_not_underflow():
    line = list(range(1, 400))
    model = estimated(KneserNey, [*line, 0], 401, order=400, discount=0.01)
    log_probs = model(row([0, *line[:-1]]))[0, -1]
    assert -math.inf < log_probs[400] < -1000
    assert log_probs.exp().sum() == pytest.approx(1)


@every_model
def test_same_after_save_and_load(kind, order, tmp_path):
    model = estimated(kind, [1, 2, 0, 1, 0], 4, order=order)
    model.save_weights(tmp_path)
    loaded = kind(4, order=order, memory_gb=1)
    loaded.load_weights(tmp_path)
    loaded.save_weights(tmp_path)  # over the files that it has mapped
    probe = row([0, 1, 2, 3, 1])
    assert torch.equal(loaded(probe), model(probe))
    assert (loaded.notes, loaded.parameter_counts()) == (model.notes, model.parameter_counts())
    assert isinstance(loaded.table.levels[0].weights.base, np.memmap)


@pytest.mark.parametrize("name", ["counts.json", "keys-2.npy", "weights-3.npy"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "pickled"])
def test_damaged_files_are_refused(tmp_path, name, damage):
    estimated(KneserNey, text(500, 9), 9).save_weights(tmp_path)
    path = tmp_path / name
    content = path.read_bytes()
    path.unlink()
    if damage == "pickled":
        with path.open("wb") as file:
            np.save(file, np.array([{}]), allow_pickle=True)
    elif damage != "missing":
        path.write_bytes({"empty": b"", "cut": content[:-9]}[damage])
    with pytest.raises(ModelError, match=f"{name} is missing or damaged"):
        KneserNey(9).load_weights(tmp_path)


@pytest.mark.parametrize("other", [Katz(9, order=3), KneserNey(9, order=4), KneserNey(10, order=3)])
def test_the_counts_of_another_model_are_refused(tmp_path, other):
    estimated(KneserNey, text(500, 9), 9, order=3).save_weights(tmp_path)
    with pytest.raises(ModelError, match="same settings"):
        other.load_weights(tmp_path)


class TrainSide(LightningDataModule):
    def __init__(self, tokens):
        super().__init__()
        self.prepared = SimpleNamespace(train=SimpleNamespace(tokens=tokens))

    def train_dataloader(self):
        return DataLoader(range(100))


@every_model
@pytest.mark.filterwarnings("ignore")
def test_fits_in_a_users_trainer_and_survives_its_checkpoint(kind, order, tmp_path):
    tokens, probe = text(300, 9), row(text(20, 9, seed=1))
    model = kind(9, order=order)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path)
    trainer.fit(model, TrainSide(tokens))
    assert trainer.global_step == 1
    trainer.save_checkpoint(tmp_path / "saved.ckpt")
    for path in (tmp_path / "saved.ckpt", trainer.checkpoint_callback.best_model_path):
        loaded = kind.load_from_checkpoint(path, weights_only=True)
        assert torch.equal(loaded(probe), estimated(kind, tokens, 9, order=order)(probe))
        assert loaded.notes == model.notes


BAD_USES = {
    "order is 0": lambda: KneserNey(5, order=0),
    "can only be 1": lambda: Unigram(5, order=2),
    "memory_gb is -1": lambda: MLE(5, memory_gb=-1),
    "discount is 1.5": lambda: KneserNey(5, discount=1.5),
    "held_out is 1": lambda: Interpolated(5, held_out=1),
    "max_discounted is 1": lambda: Katz(5, max_discounted=1),
    "no text to count": lambda: estimated(Katz, [], 5),
    "last line of the text is not ended": lambda: estimated(Katz, [1, 0, 2], 5),
    "run from 0 to 5, but katz has 5 words": lambda: estimated(Katz, [5, 0], 5),
    "run from -1 to 0": lambda: estimated(Katz, [1, 0], 5)(row([0, -1])),
    "these are float64": lambda: Katz(5).estimate(np.zeros(3)),
    "no counts yet": lambda: Katz(5)(row([0])),
}


@pytest.mark.parametrize("message", BAD_USES)
def test_bad_use_is_explained(message):
    with pytest.raises(ModelError, match=message):
        BAD_USES[message]()
