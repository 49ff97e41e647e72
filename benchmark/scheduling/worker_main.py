"""How a local worker starts, and how it ends with its runner however that ends. Imports nothing slow."""

import ctypes
import gc
import json
import os
import queue
import signal
import sys
import threading

from benchmark.common.paths import PACKAGE, ROOT

_PR_SET_PDEATHSIG = 1


def bootstrap(module: str, function: str) -> str:
    """Python code that calls a function of this very installation, and leaves the import path free for plug-ins."""
    home = str(ROOT.parent)
    return (
        f"import sys; sys.path.insert(0, {home!r}); import {PACKAGE}; del sys.path[0]; "
        f"from {PACKAGE}.scheduling.{module} import {function}; {function}()"
    )


def main() -> None:
    if sys.platform == "linux":  # works even while a hung model holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    folders: queue.SimpleQueue[str] = queue.SimpleQueue()
    orders = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a model that asks for input gets none

    def listen() -> None:
        for line in orders:
            folders.put(json.loads(line))
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    gc.disable()  # the libraries make a million objects and no garbage
    from benchmark.scheduling.worker import serve

    gc.freeze()
    gc.enable()
    serve(iter(folders.get, None), **json.loads(sys.argv[1]))
