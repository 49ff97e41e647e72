import gc
import os
from pathlib import Path

import pytest

CORPORA = Path(__file__).parent.parent.parent / "shared" / "corpora"
STARTUP = Path(__file__).parent / "startup"

os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_MODE="offline", OMP_NUM_THREADS="1")
for name in ("WANDB_API_KEY", "PPLBOARD_DATA"):
    os.environ.pop(name, None)


def pytest_collection():
    gc.disable()  # the libraries make a million objects, which every full collection would go through again


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.nodeid.startswith("tests/datamodules"))


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's caches, and away from every download."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PPLBOARD_CACHE", str(folder))
        patch.setenv("PPLBOARD_OFFLINE", "1")
        patch.setenv("PYTHONPATH", str(STARTUP), prepend=os.pathsep)
        for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(folder / "wandb"))
        yield folder


@pytest.fixture(scope="session")
def corpora():
    if not CORPORA.is_dir():
        pytest.skip("needs the real corpora in ../shared/corpora")
    return CORPORA
