"""Which W&B project, server and key are in force, found without importing the client."""

import configparser
import contextlib
import netrc
import os
from pathlib import Path
from urllib.parse import urlsplit


def project() -> str:
    return os.environ.get("WANDB_PROJECT") or "pplboard"


def server() -> str:
    """As the client chooses it. `wandb login --host` writes these files."""
    saved = configparser.ConfigParser(interpolation=None)
    config_folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    with contextlib.suppress(configparser.Error, UnicodeError):
        saved.read([config_folder / "settings", "wandb/settings"])
    return os.environ.get("WANDB_BASE_URL") or saved.get("default", "base_url", fallback="") or "https://api.wandb.ai"


def has_key() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    for path in [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]:
        with contextlib.suppress(OSError, ValueError, RuntimeError, netrc.NetrcParseError):
            login = netrc.netrc(Path(path).expanduser()).hosts.get(urlsplit(server()).netloc)
            if login and login[2]:
                return True
    return False
