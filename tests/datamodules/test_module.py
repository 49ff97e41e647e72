from datetime import date, timedelta

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from benchmark import LSTM, CorpusDataModule, Document, KneserNey, SOTUDataModule, SplitViolation, Transformer
from benchmark.scoring.scorer import score, stream_of

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Diary(CorpusDataModule):
    def documents(self):
        random = np.random.default_rng(0)
        for day in range(40):
            lines = [" ".join(random.choice(list("abcdefghij"), 30)) for _ in range(4)]
            yield Document.dated(f"day-{day}", lines, date(2020, 1, 1) + timedelta(day))


def test_a_new_dataset_says_only_how_to_read_its_documents():
    data = Diary()
    assert [data.audit[check]["status"] for check in ("time", "articles", "duplicates")] == ["verified"] * 3
    assert sum(len(batch.targets) for batch in data.train_dataloader()) == 32 * 4 * 31


def test_a_new_dataset_is_cut_where_the_user_says():
    assert [side["documents"] for side in Diary(cuts="50/25/25").audit["splits"].values()] == [20, 10, 10]


@pytest.mark.parametrize("model_class", [KneserNey, LSTM, Transformer])
def test_a_users_own_trainer_trains_validates_and_checkpoints(model_class, tmp_path):
    data = SOTUDataModule(limits=(5000, 1000))
    model = model_class(data.vocab_size, **({} if model_class is KneserNey else {"width": 16, "batch_tokens": 256}))
    trainer = pl.Trainer(max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, **QUIET)
    trainer.fit(model, data)
    loss = trainer.test(model, data, verbose=False)[0]["test_loss"]
    assert loss < np.log(data.vocab_size) - 0.3
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    restored = model_class.load_from_checkpoint(tmp_path / "model.ckpt")
    assert score(restored, stream_of(data.prepared.test, "document")).nats.mean() == pytest.approx(loss, rel=1e-5)


def test_a_users_own_trainer_is_stopped_by_a_broken_split(tmp_path):
    class Backwards(CorpusDataModule):
        def documents(self):
            for day, side in enumerate(["test", "valid", "train"]):
                yield Document.dated(side, [f"{side} text " * 9], date(2020, 1, 1 + day), side)

    class Own(pl.LightningModule):
        def training_step(self, batch, index):
            pytest.fail("trained on a broken split")

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)

    with pytest.raises(SplitViolation):
        pl.Trainer(max_epochs=1, accelerator="cpu", default_root_dir=tmp_path, **QUIET).fit(Own(), Backwards())


def test_a_users_own_trainer_starts_a_model_once_and_feeds_its_schedule(tmp_path):
    data = Diary()
    model = LSTM(data.vocab_size, width=16, init_range=0.01, schedule="plateau", lr=1e-30)
    for start in (0.01, 5):
        pl.Trainer(max_epochs=2, accelerator="cpu", default_root_dir=tmp_path, **QUIET).fit(model, data)
        assert model.tokens.weight.abs().max().item() == pytest.approx(start, rel=0.1)
        model.tokens.weight.data.fill_(5)
    assert model.lr_factor(0.5, 0) < 1
