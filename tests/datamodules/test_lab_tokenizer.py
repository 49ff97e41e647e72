import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

import benchmark
from benchmark.cli import main
from benchmark.datamodules.corpus import Document
from benchmark.datamodules.datamodule import CorpusDataModule
from benchmark.datamodules.errors import DataError
from benchmark.datamodules.leakage import leakage_sets
from benchmark.datamodules.prepare import prepare
from benchmark.datamodules.readers.lab_tokenizer import read_lab_tokenizer
from benchmark.datamodules.request import SIDES, DataRequest, tokenizer_name
from benchmark.datamodules.splitting.report import format_audit


def byte_level(text, size=300):
    """Without the usual pattern, so that its tokens cross spaces."""
    lab = tokenizers.Tokenizer(models.BPE())
    lab.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    lab.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, special_tokens=["<eot>"], show_progress=False
    )
    lab.train_from_iterator([text], trainer)
    return lab


@pytest.fixture
def lab(prose):
    return byte_level(prose(0, 2000))


@pytest.fixture
def saved(tmp_path):
    def save(lab, name="lab/tokenizer.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        lab.save(str(tmp_path / name))
        return str(tmp_path / name)

    return save


def test_each_line_has_the_labs_ids_after_the_line_end(lab, saved, jsonl, rows):
    data = prepare(DataRequest(jsonl(rows), tokenizer=saved(lab)))
    lines = list(data.test.lines())
    assert data.test.tokens.tolist() == [token for line in lines for token in (*np.add(lab.encode(line).ids, 1), 0)]
    assert data.tokenizer.decode(data.test.tokens) == "".join(f"{line}\n" for line in lines)
    assert (data.lossless, data.vocab_size, data.tokenizer_name) == (True, 301, "lab/tokenizer.json")
    assert [data.audit["splits"][name]["tokens"] for name in SIDES] == [len(getattr(data, n).tokens) for n in SIDES]
    assert data.text_digest == prepare(DataRequest(jsonl(rows), tokenizer="char")).text_digest


@pytest.mark.parametrize("limits", [None, (200, 50)])
def test_it_is_said_not_to_be_learnt_from_train(lab, saved, jsonl, rows, limits, tmp_path):
    data = prepare(DataRequest(jsonl(rows), tokenizer=saved(lab), limits=limits))
    assert "not learnt from train: it is that of lab/tokenizer.json" in " ".join(data.notes)
    assert "Tokenizer lab/tokenizer.json, with a vocabulary of 301, not learnt from train." in format_audit(data.audit)
    assert str(tmp_path) not in json.dumps([data.notes, data.audit])
    assert data.text_digest == prepare(DataRequest(jsonl(rows), tokenizer="char", limits=limits)).text_digest


def test_its_special_tokens_truncation_padding_and_dropout_are_off(lab, saved, prose):
    line = f"{prose(1)} <eot>  日本"
    plain = read_lab_tokenizer(saved(lab)).encode(line)
    lab.post_processor = processors.TemplateProcessing(single="$A <eot>", special_tokens=[("<eot>", 0)])
    lab.enable_truncation(4)
    lab.enable_padding(length=500)
    lab.model.dropout = 0.5
    tokenizer = read_lab_tokenizer(saved(lab))
    assert tokenizer.encode(line) == plain
    assert tokenizer.pieces.index("<eot>") not in plain
    assert tokenizer.decode([0, 0, *plain, 0]) == f"\n\n{line}\n"


def test_a_sentencepiece_model_reads_a_special_token_as_text_and_gets_one_space(saved):
    lab = tokenizers.Tokenizer(models.Unigram([("<s>", 0.0), *((piece, -3.0) for piece in "▁a<s>")], 0))
    lab.pre_tokenizer, lab.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    lab.add_special_tokens(["<s>"])
    tokenizer = read_lab_tokenizer(saved(lab))
    assert [tokenizer.pieces[token] for token in tokenizer.encode("a<s>")] == list("▁a<s>")
    assert tokenizer.encode("a") + tokenizer.encode(" s") == tokenizer.encode("a s")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("limits", [None, (5, 5)])
def test_one_that_changes_any_line_is_refused(lab, saved, prepare_documents, prose, side, limits):
    lab.normalizer = normalizers.Lowercase()
    documents = [Document(name, [prose(name), "in Paris" if name == side else name], side=name) for name in SIDES]
    with pytest.raises(DataError, match=r"'in Paris' comes back as 'in paris'.*--tokenizer bpe"):
        prepare_documents(documents, tokenizer=saved(lab), limits=limits)


def test_one_that_cannot_encode_is_refused(saved, jsonl, rows):
    path = saved(tokenizers.Tokenizer(models.WordLevel({"a": 0}, "[UNK]")))
    with pytest.raises(DataError, match="cannot encode this text"):
        prepare(DataRequest(jsonl(rows), tokenizer=path))


def test_the_data_goes_by_the_content_of_the_file(lab, saved, jsonl, rows, prose):
    path = saved(lab)
    first = prepare(DataRequest(jsonl(rows), tokenizer=path))
    assert CorpusDataModule(jsonl(rows), tokenizer=Path(path).parent).prepared.folder == first.folder
    edited = prepare(DataRequest(jsonl(rows), tokenizer=saved(byte_level(prose(5, 2000)))))
    assert edited.tokenizer_name == first.tokenizer_name
    assert edited.digest != first.digest
    assert edited.notes != first.notes


@pytest.mark.parametrize(
    ("given", "name"),
    [("bpe", "bpe"), ("hf:a/b", "hf:a/b"), ("/x/y/32k.json", "32k.json"), ("/x/lab/", "lab/tokenizer.json")],
)
def test_names(given, name):
    assert tokenizer_name(given) == tokenizer_name(name) == name


@pytest.mark.parametrize("content", [b"", b"\x80\x04", b"[]", b'{"a": 1}', b'{"model": {"vocab": {"a": "b"}}}'])
def test_a_file_that_is_no_tokenizer(tmp_path, content):
    (tmp_path / "t.json").write_bytes(content)
    with pytest.raises(DataError, match=r"t\.json is not a tokenizer"):
        read_lab_tokenizer(str(tmp_path / "t.json"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "gone.json"}, r"Cannot use .*gone\.json"),
        ({"tokenizer": "gpt2"}, "Unknown tokenizer 'gpt2'.*hf:OWNER/NAME"),
        ({"tokenizer": "hf:no/such"}, "PPLBOARD_OFFLINE forbids"),
        ({"tokenizer": "hf:no/such", "vocab_size": 500}, "leave out --vocab-size"),
    ],
)
def test_bad_requests(jsonl, rows, options, message):
    with pytest.raises(DataError, match=message):
        prepare(DataRequest(jsonl(rows), **options))


def test_offline_an_earlier_download_serves(lab, saved, monkeypatch):
    def download(repository, file, endpoint, local_files_only):
        assert (repository, file, local_files_only) == ("lab/model", "tokenizer.json", True)
        return saved(lab)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert read_lab_tokenizer("hf:lab/model").name == "hf:lab/model"


def test_leakage_sets_keep_it(lab, saved, jsonl, rows):
    sets = leakage_sets(DataRequest(jsonl(rows), tokenizer=saved(lab)))
    assert {data.tokenizer_name for data in sets.values()} == {"lab/tokenizer.json"}


def test_a_trained_model_needs_no_file(lab, saved, jsonl, rows, tmp_path):
    path, out = saved(lab), str(tmp_path / "runs")
    assert main(["run", "--model", "kneser-ney", "--dataset", jsonl(rows), "--tokenizer", path, "--out", out]) == 0
    Path(path).unlink()
    model = benchmark.load("kneser-ney", out, tokenizer=str(Path(path).parent))
    assert model.score("w1 w2 naïve").tokens
    assert model.generate("w1", seed=0)
    model.write_arpa(tmp_path / "model.arpa")
