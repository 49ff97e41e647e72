"""Notes the files that code outside the harness opens, so that a model which reads its own corpus can be stopped."""

import functools
import os
import sys
from collections import defaultdict
from pathlib import Path
from types import FrameType
from typing import Any

from benchmark.common.paths import PACKAGE
from benchmark.registry.plugins import PlugIn
from benchmark.registry.tracebacks import is_users

_opened: dict[str, set[str]] = defaultdict(set)  # by the source file of each caller


@functools.cache
def watch_opened() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    file = arguments[0] if event == "open" else None
    if not isinstance(file, str | os.PathLike) or str(file).endswith((".py", ".pyc")):
        return
    frame: FrameType | None = sys._getframe().f_back
    while frame and not str(frame.f_globals.get("__name__")).startswith(f"{PACKAGE}."):
        _opened[frame.f_code.co_filename].add(os.path.abspath(file))  # noqa: PTH100
        frame = frame.f_back


def forget_opened() -> None:
    _opened.clear()


def opened_by(plugin: PlugIn) -> set[Path]:
    callers = [caller for caller in list(_opened) if is_users(Path(caller), plugin)]
    return {Path(file).resolve() for caller in callers for file in list(_opened[caller])}
