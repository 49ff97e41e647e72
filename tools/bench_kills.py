"""Kills a run again and again, and checks that no finished cell is lost and no figure changes.

    python -m tools.bench_kills [--kills 50] [--seed 0]

Each kill draws a stage, waits for a cell to reach it, and strikes a random moment later. A cell that is finished
is checked after every later kill; once all are, the results are set against an unbroken run's and the grid starts anew.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmark.common.files import read_state
from benchmark.records.store import Store

MODELS = ("kneser-ney", "lstm", "transformer")
STAGES = {"starting": 3.0, "training": 0.5, "scoring": 0.05, "saving": 0.01}  # the longest wait, in seconds
BLOWS = (
    ("runner", signal.SIGKILL),
    ("runner", signal.SIGTERM),
    ("runner", signal.SIGINT),
    ("worker", signal.SIGKILL),
)


def start(out: Path) -> psutil.Popen:
    command = [sys.executable, "-m", "benchmark", "run", *(f"--model={model}" for model in MODELS), "--out", str(out)]
    command += ["--dataset=sotu", "--budget=smoke", "--devices=cpu", "--wandb=off", "--checkpoint-every=0.2s"]
    return psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )


def figures(out: Path) -> dict[str, tuple[float, float]]:
    """Raises if a cell has failed: a kill must never show on the board."""
    found = {}
    for record in Store(out).load():
        if not (record.valid and record.test):
            raise SystemExit(f"{record.name} is {record.status}: {record.cause}")
        found[record.name] = record.valid.nats, record.test.nats
    return found


def stamps(out: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in out.glob("results/*.json")}


def stage_of(out: Path, since: float) -> str | None:
    states = [read_state(path) for path in out.glob("work/*/progress.json")]
    latest = max(states, key=lambda state: state.get("at", 0), default={})
    return latest["stage"] if latest.get("at", 0) > since else None


def is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def strike(run: psutil.Popen, out: Path, stage: str, blow: tuple[str, int], chance: random.Random) -> str | None:
    """The stage that the blow fell in, or None if the run ended first."""
    since = time.time()
    while run.poll() is None and stage_of(out, since) != stage:
        time.sleep(0.005)
    time.sleep(chance.uniform(0, STAGES[stage]))
    with contextlib.suppress(psutil.NoSuchProcess):
        if run.poll() is None and (workers := run.children()):
            stage = stage_of(out, 0) or "between cells"
            (run if blow[0] == "runner" else workers[0]).send_signal(blow[1])
            if blow[0] == "runner" and run.wait() == 0:
                raise SystemExit("An interrupted run exited with status 0.")
            deadline = time.monotonic() + 60
            while any(map(is_running, workers)):
                if time.monotonic() > deadline:
                    raise SystemExit("A worker outlived its runner.")
                time.sleep(0.02)
            return stage
    return None


def bench(folder: Path, kills: int, chance: random.Random) -> bool:
    start(folder / "unbroken").wait()
    expected = figures(folder / "unbroken")
    stages: Counter[str] = Counter()
    blows: Counter[str] = Counter()
    lost = changed = grids = 0
    while stages.total() < kills:
        out, grids = folder / f"grid-{grids}", grids + 1
        run, finished, worker_kills = start(out), {}, 0
        while stages.total() < kills:
            blow = chance.choice(BLOWS[: 3 if worker_kills == 2 else 4])  # a run gives up at a third death in a row
            if (stage := strike(run, out, chance.choice(list(STAGES)), blow, chance)) is None:
                break
            stages[stage] += 1
            blows[f"{signal.Signals(blow[1]).name} to the {blow[0]}"] += 1
            figures(out)
            lost += len(finished.items() - stamps(out).items())
            finished = stamps(out)
            print(f"kill {stages.total()}: {stage}; {len(finished)} cells finished", file=sys.stderr, flush=True)
            run, worker_kills = (start(out), 0) if blow[0] == "runner" else (run, worker_kills + 1)
        if run.wait():
            raise SystemExit(f"A run that was left alone exited with status {run.returncode}.")
        lost += len(finished.items() - stamps(out).items())
        changed += sum(figures(out).get(model) != expected[model] for model in MODELS)
    print(f"{kills} kills over {grids} grids of {len(MODELS)} cells")
    for counts in (stages, blows):
        print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    print(f"Finished cells lost or made again: {lost}. Figures changed: {changed} of {grids * len(MODELS)}.")
    return not (lost or changed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background, the runs would inherit SIG_IGN
    with tempfile.TemporaryDirectory() as folder:
        try:
            sys.exit(not bench(Path(folder), args.kills, random.Random(args.seed)))
        finally:
            for run in psutil.Process().children():
                run.kill()


if __name__ == "__main__":
    main()
