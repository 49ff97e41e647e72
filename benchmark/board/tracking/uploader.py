"""The child process of sync.py, and the only code that touches the W&B client.

It runs as a script: it reads a job file, and prints a line of JSON for each step that it completes.
"""

import contextlib
import functools
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

import psutil

MOST_FAILURES_IN_A_ROW = 2  # one may be that run's own fault; two mean that W&B is down


def main(job_path: str) -> None:
    # Only reports may reach the parent, and W&B must find no input to prompt on.
    reports, parent = os.fdopen(os.dup(1), "w", buffering=1), os.dup(0)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()

    def report(**fields: Any) -> None:
        print(json.dumps(fields), file=reports)

    import wandb

    job = json.loads(Path(job_path).read_bytes())
    report(started=True)
    failures = 0
    for run in job["runs"]:
        try:
            report(id=run["id"], url=_send(wandb, job, run))
            failures = 0
        except Exception as error:
            report(error=f"{type(error).__name__}: {error}")
            failures += 1
            if failures == MOST_FAILURES_IN_A_ROW:
                break
    wandb.teardown()


def _send(wandb: Any, job: dict[str, Any], spec: dict[str, Any]) -> str | None:
    online = job["mode"] == "online"
    # The machine that uploads need not be the one that trained, so nothing about it is recorded.
    settings = wandb.Settings(
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
        init_timeout=30,
    )
    start = functools.partial(
        wandb.init,
        project=job["project"],
        dir=job["folder"],
        mode=job["mode"],
        resume="allow" if online else None,
        reinit="create_new",
        settings=settings,
        **{name: spec.get(name) for name in ("name", "group", "job_type", "config")},
    )
    try:
        run = start(id=spec["id"])
    except wandb.Error:  # W&B never takes a deleted run's id again, and the client may report that as a timeout
        run = start(id=f"{spec['id']}-{os.urandom(4).hex()}")
    run.define_metric("curve/*", step_metric="tokens", summary="none")
    for step, values in enumerate(spec.get("history", [])):
        run.log(values, step=step)  # numbered, so that a resumed upload adds no point twice
    media = {name: wandb.Image(path) for name, path in spec.get("pictures", {}).items() if Path(path).is_file()}
    for name, rows in spec.get("tables", {}).items():
        media[name] = wandb.Table(columns=list(rows[0]), data=[list(row.values()) for row in rows])
    if media:
        run.log(media)
    run.summary.update(spec.get("summary", {}))
    url = run.url if online else None
    run.finish(exit_code=spec.get("exit_code", 0))
    return url


def _end_with_parent(pipe: int) -> None:
    """The pipe closes when the parent dies, even by SIGKILL."""
    os.read(pipe, 1)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
