"""Downloads that resume, show progress and are checked before anything uses them."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmark.common.files import checksum
from benchmark.datamodules.errors import DatasetUnavailable
from benchmark.datamodules.storage.cache import say

HUB = "https://huggingface.co"
CONNECT_SECONDS, READ_SECONDS = (4, 8, 16), 30  # for each try to connect; and between two reads
RETRIES = 5  # in a row that bring no new byte
LONGEST_WAIT = 60  # seconds, whatever a server's Retry-After asks for
_BUSY = (408, 429, *range(500, 600))
AnswerT = TypeVar("AnswerT")


class Remote(NamedTuple):
    url: str
    size: int
    checksum: str  # SHA-256 or MD5, told by its length

    def matches(self, path: Path) -> bool:
        algorithm = "md5" if len(self.checksum) == 32 else "sha256"
        return path.stat().st_size == self.size and checksum(path, algorithm) == self.checksum


def offline() -> bool:
    return os.environ.get("PPLBOARD_OFFLINE", "").lower() not in ("", "0", "false", "no")


def why_hub_unreachable() -> str | None:
    """Asked first, since the library would retry an unreachable Hub for minutes."""
    if offline():
        return "PPLBOARD_OFFLINE forbids downloads"
    import requests

    endpoint = os.environ.get("HF_ENDPOINT", HUB)
    try:
        _patiently(lambda seconds: requests.head(endpoint, timeout=seconds))
    except requests.RequestException:
        return f"{endpoint} is out of reach"
    return None


def _patiently(ask: Callable[[float], AnswerT]) -> AnswerT:
    """A slow server is asked again. Without a network the first try fails at once, and is the last."""
    import requests

    for seconds in CONNECT_SECONDS[:-1]:
        with contextlib.suppress(requests.Timeout):
            return ask(seconds)
    return ask(CONNECT_SECONDS[-1])


def download(remote: Remote, target: Path) -> None:
    """`target` appears only once it is whole and right. The caller holds its lock."""
    if offline():
        raise DatasetUnavailable("PPLBOARD_OFFLINE forbids downloads")
    partial = target.with_name(target.name + ".part")
    resumed = _size(partial) > 0
    _receive(remote, partial)
    if remote.matches(partial):
        partial.replace(target)
        return
    partial.unlink()
    if not resumed:
        raise DatasetUnavailable(f"what {remote.url} sent fails its checksum, and was discarded")
    say(f"The resumed download of {remote.url} fails its checksum: starting it afresh.")
    download(remote, target)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _receive(remote: Remote, partial: Path) -> None:
    """Appends the rest of the file. urllib3 retries a request, but does not resume a body that breaks off."""
    import requests
    import urllib3
    from tqdm import tqdm

    policy = urllib3.Retry(
        RETRIES, other=0, backoff_factor=1, status_forcelist=_BUSY, raise_on_status=False, retry_after_max=LONGEST_WAIT
    )
    resumes, furthest = policy, _size(partial)
    while (have := _size(partial)) < remote.size:
        say(f"Downloading {remote.url} ({remote.size / 1e6:,.1f} MB{f', from {have / 1e6:,.1f} MB' if have else ''})")
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        session = requests.Session()
        # A machine without a network should not have to wait to be told so.
        adapter = requests.adapters.HTTPAdapter(max_retries=policy if have else policy.new(connect=0))
        session.adapters.update({"http://": adapter, "https://": adapter})
        get = functools.partial(session.get, remote.url, headers=headers, stream=True)
        try:
            with session, _patiently(lambda seconds: get(timeout=(seconds, READ_SECONDS))) as response:  # noqa: B023
                if response.status_code == 416:  # the server's file is shorter than ours: the checksum will say so
                    return
                if not response.ok:
                    raise DatasetUnavailable(f"{remote.url} answered HTTP {response.status_code}")
                start = have if response.status_code == 206 else 0
                bar = tqdm(total=remote.size, initial=start, unit="B", unit_scale=True, disable=None, leave=False)
                with partial.open("ab" if start else "wb") as file, bar:
                    for block in response.raw.stream(1 << 16, decode_content=True):
                        bar.update(file.write(block))
                        if file.tell() > remote.size:
                            break
                return
        except requests.RequestException as error:
            raise DatasetUnavailable(f"{remote.url} is out of reach ({type(error).__name__})") from error
        except urllib3.exceptions.HTTPError as error:  # the body broke off
            if _size(partial) > furthest:
                resumes, furthest = policy, _size(partial)
            if not resumes.total:
                raise DatasetUnavailable(f"{remote.url} keeps breaking off; the next run resumes it") from error
            resumes = resumes.increment()
            resumes.sleep()
