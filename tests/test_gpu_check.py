"""The frame of `make gpu-check`. Its steps take minutes, and are run by the command itself."""

from benchmark.datamodules.prepare import prepare
from tools import gpu_check


def test_a_step_that_raises_fails_the_report_and_stops_no_other(tmp_path):
    def broken():
        yield True, "so far so good"
        raise RuntimeError("CUDA error")

    def sound():
        yield from [(True, "fine"), (None, "needs a GPU")]

    report = gpu_check.Report(tmp_path / "new" / "report.txt")
    report.step(sound)
    assert report.finish() == 0
    report.step(broken)
    report.step(sound)
    assert report.finish() == 1
    assert "CUDA error" in report.path.read_text() and "3 ok, 1 failed, 2 skipped" in report.path.read_text()


def test_without_a_corpus_the_text_is_generated_and_the_report_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmark.datamodules.corpora.sotu.find_spec", lambda name: None)
    monkeypatch.setenv("PPLBOARD_CACHE", str(tmp_path / "cache"))
    report = gpu_check.Report(tmp_path / "report.txt")
    (corpus,) = gpu_check.find_corpora(None, tmp_path, False, report)
    assert prepare(corpus).train.words == 42_000  # with the line ends
    assert "generated text" in report.path.read_text() and report.finish() == 0


def test_only_packages_that_the_checks_need_are_asked_for(monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    missing = gpu_check.missing_packages()
    assert "pytorch-lightning" in missing and not {"datasets", "wandb", "sotu"} & set(missing)
