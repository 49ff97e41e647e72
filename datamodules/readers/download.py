"""Downloads that resume, show progress and are checked before anything uses them."""

import os
import queue
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.common.files import checksum
from benchmark.datamodules.errors import DatasetUnavailable
from benchmark.datamodules.storage.cache import say

TIMEOUT = (4, 30)  # seconds to connect, and between two reads
ANSWER_WITHIN = 10.0  # seconds
RETRIES = 5  # in a row that bring no new byte
BACKOFF = 1.0  # the retries wait 0, 2, 4, 8 and 16 times this many seconds
LONGEST_WAIT = 600  # seconds; a server that asks for more is tried again by the next run


class Remote(NamedTuple):
    url: str
    size: int
    checksum: str  # SHA-256 or MD5, told by its length

    def matches(self, path: Path) -> bool:
        algorithm = "md5" if len(self.checksum) == 32 else "sha256"
        return path.stat().st_size == self.size and checksum(path, algorithm) == self.checksum


def offline() -> bool:
    return os.environ.get("PPLBOARD_OFFLINE", "").lower() not in ("", "0", "false", "no")


def ask(method: str, url: str, headers: dict[str, str] | None = None) -> Any:
    """A streamed response. Name look-up, and each address of a host in turn, can outlast the timeouts of `requests`."""
    import requests

    answers: queue.Queue[Any] = queue.Queue()

    def send() -> None:
        try:
            answers.put(requests.request(method, url, headers=headers, stream=True, timeout=TIMEOUT))
        except Exception as error:  # raised again in the caller's thread
            answers.put(error)

    threading.Thread(target=send, daemon=True).start()
    try:
        answer = answers.get(timeout=ANSWER_WITHIN)
    except queue.Empty:
        raise requests.Timeout(url) from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def download(remote: Remote, target: Path) -> None:
    """`target` appears only once it is whole and right. The caller holds its lock."""
    if offline():
        raise DatasetUnavailable("PPLBOARD_OFFLINE forbids downloads")
    partial = target.with_name(target.name + ".part")
    resumed = _size(partial) > 0
    _receive_with_retries(remote, partial)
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


def _receive_with_retries(remote: Remote, partial: Path) -> None:
    """The loop is here, since an adapter that is given the `Retry` would not resume a body that breaks off."""
    import requests
    from urllib3.exceptions import InvalidHeader, MaxRetryError
    from urllib3.util import Retry

    retry = policy = Retry(total=RETRIES, backoff_factor=BACKOFF, status_forcelist=[408, 429, *range(500, 600)])
    furthest = _size(partial)
    while _size(partial) < remote.size:
        try:
            return _receive(remote, partial)
        except requests.RequestException as error:
            if _size(partial) > furthest:
                retry, furthest = policy, _size(partial)
            asked = 0.0
            if isinstance(error, requests.HTTPError) and error.response is not None:
                problem = f"{remote.url} answered HTTP {error.response.status_code}"
                hopeless = not retry.is_retry("GET", error.response.status_code)
                with suppress(InvalidHeader):
                    asked = retry.get_retry_after(error.response.raw) or 0.0
            else:
                problem = f"{remote.url} is out of reach ({type(error).__name__})"
                # A machine without a network should not have to wait to be told so.
                unconnected = isinstance(error, requests.Timeout) or isinstance(error.__context__, MaxRetryError)
                hopeless = unconnected and not furthest and not retry.history
            if asked > LONGEST_WAIT:
                problem, hopeless = f"{problem}, and asks for a pause of {asked / 60:.0f} minutes", True
            if hopeless or not retry.total:
                raise DatasetUnavailable(f"{problem}; the next run resumes it" if furthest else problem) from error
            retry = retry.increment("GET", remote.url)
            wait = max(asked, retry.get_backoff_time())
            say(f"{problem}: trying again in {wait:.0f} s.")
            time.sleep(wait)
    return None


def _receive(remote: Remote, partial: Path) -> None:
    from tqdm import tqdm

    have = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with ask("GET", remote.url, headers) as response:
        if response.status_code == 416:  # the server's file is shorter than what is here: the checksum will say so
            return
        response.raise_for_status()
        if response.status_code != 206:
            have = 0
        say(f"Downloading {remote.url} ({remote.size / 1e6:,.1f} MB{f', from {have / 1e6:,.1f} MB' if have else ''})")
        progress = tqdm(total=remote.size, initial=have, unit="B", unit_scale=True, disable=None, leave=False)
        with partial.open("ab" if have else "wb") as file, progress:
            for block in response.iter_content(1 << 16):
                file.write(block)
                progress.update(len(block))
                if file.tell() > remote.size:
                    return
