"""Find a published file, or download it, and verify it."""

import contextlib
import functools
import hashlib
import http.client
import io
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from experiments import settings
from experiments.datasets.registry import PublishedFile
from experiments.engine.cache import write_bytes
from experiments.errors import PipelineError

STARTER_FOLDER = Path("data")
_TIMEOUT_SECONDS = 30
_USER_AGENT = "priorflow-experiments/0.1"  # some publishers refuse urllib's own
_BAD_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, KeyError, EOFError)


def fetch(dataset: str, file: PublishedFile) -> Path:
    """Look in the starter set, the mirror and earlier downloads; failing those, download."""
    return fetch_all(dataset, [file])[0]


def fetch_all(dataset: str, files: Sequence[PublishedFile]) -> list[Path]:
    """`fetch` each file. An archive that holds several of them is downloaded once."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def download(url: str) -> IO[bytes]:
            print(f"prepare: downloading {url}", flush=True)
            saved = stack.enter_context(tempfile.TemporaryFile())
            request = urllib.request.Request(url, headers={"User-Agent": _USER_AGENT})
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(response, saved)
            return saved

        return [_fetch(dataset, file, download) for file in files]


def _fetch(dataset: str, file: PublishedFile, download: Callable[[str], IO[bytes]]) -> Path:
    downloads = settings.cache_folder() / "downloads"
    for folder in (STARTER_FOLDER, settings.data_mirror(), downloads):
        if folder and (path := folder / dataset / file.name).is_file():
            _verify(path.read_bytes(), file, f"{dataset}: {path}", "restore or delete the file")
            return path
    try:
        content = _extract(download(file.url), file)
    except (OSError, http.client.HTTPException, *_BAD_ARCHIVE) as error:
        raise PipelineError(
            f"{dataset}: cannot download {file.url} ({error}). To work offline, put the file at "
            f"FOLDER/{dataset}/{file.name} and set PRIORFLOW_DATA_MIRROR=FOLDER"
        ) from None
    if file.maf_part:
        content = _maf_part(content, file.maf_part)
    _verify(content, file, f"{dataset}: {file.url}", "the download was discarded")
    write_bytes(downloads / dataset / file.name, content)
    return downloads / dataset / file.name


def _verify(content: bytes, file: PublishedFile, origin: str, remedy: str) -> None:
    found = hashlib.sha256(content).hexdigest()
    if found != file.sha256:
        raise PipelineError(
            f"{origin} fails its checksum (SHA-256 {found[:12]}…, expected {file.sha256[:12]}…); "
            f"{remedy}"
        )


def _extract(saved: IO[bytes], file: PublishedFile) -> bytes:
    saved.seek(0)
    if file.member is None:
        return saved.read()
    if file.url.endswith(".zip"):
        return zipfile.ZipFile(saved).read(file.member)
    with tarfile.open(fileobj=saved) as archive:
        member = archive.extractfile(file.member)
        return member.read() if member else b""


def _maf_part(content: bytes, part: str) -> bytes:
    """As in the MAF paper: the last tenth tests, the last tenth of the rest validates."""
    rows = np.load(io.BytesIO(content))
    rest, test = np.split(rows, [len(rows) - len(rows) // 10])
    chosen = test if part == "test" else rest[len(rest) - len(rest) // 10 :]
    saved = io.BytesIO()
    np.save(saved, (chosen - rest.mean(axis=0)) / rest.std(axis=0))
    return saved.getvalue()
