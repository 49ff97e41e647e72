"""Downloads that resume, show progress and are checked before anything uses them."""

import os
import queue
import threading
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.common.files import checksum
from benchmark.datamodules.errors import DatasetUnavailable
from benchmark.datamodules.storage.cache import say

TIMEOUT = (4, 30)  # seconds to connect, and between two reads
ANSWER_WITHIN = 10.0  # seconds
ATTEMPTS = 3  # in a row that bring no new byte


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
    import requests

    partial = target.with_name(target.name + ".part")
    resumed = _size(partial) > 0
    stalls = 0
    while (before := _size(partial)) < remote.size:
        try:
            _receive(remote, partial)
            break
        except requests.RequestException as error:
            stalls = 0 if _size(partial) > before else stalls + 1
            if not _size(partial) or stalls == ATTEMPTS:
                kept = "; the next run resumes it" if _size(partial) else ""
                raise DatasetUnavailable(f"{remote.url} is out of reach ({type(error).__name__}{kept})") from error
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
    from tqdm import tqdm

    have = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with ask("GET", remote.url, headers) as response:
        if response.status_code == 416:  # the server's file is shorter than what is here: the checksum will say so
            return
        if not response.ok:
            raise DatasetUnavailable(f"{remote.url} answered HTTP {response.status_code}")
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
