"""Loaded by every Python process that a test starts.

torchmetrics spends a third of a worker's start-up on importing two libraries that no cell here uses.
"""

import sys
import types


class StubUnused:
    """An import hook, which finds no module itself."""

    @staticmethod
    def find_spec(name, *_):
        if name == "torchmetrics":
            import scipy

            scipy.signal = sys.modules["scipy.signal"] = types.SimpleNamespace(hamming=None)
            stub = types.SimpleNamespace(__spec__=sys.__spec__, AutoModel=None, AutoTokenizer=None)
            sys.modules.setdefault("transformers", stub)


sys.meta_path.insert(0, StubUnused)
