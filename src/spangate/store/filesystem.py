"""Where a store's files lie: on a disk or in an S3 bucket. A file appears whole or not at all."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from spangate.errors import InputError
from spangate.file_locks import BINARY
from spangate.store.layout import PARTIAL_SUFFIX, WORK_FOLDER

Location: TypeAlias = "str | os.PathLike[str]"


def is_remote(location: Location) -> bool:
    return os.fspath(location).lower().startswith("s3://")


def display_name(location: Location) -> str:
    """A location as a message may show it: without a URL's credentials and options."""
    return str(S3Folder(os.fspath(location))) if is_remote(location) else os.fspath(location)


def open_folder(location: Location) -> Folder:
    if is_remote(location):
        return S3Folder(os.fspath(location))
    if "://" in os.fspath(location):
        raise InputError("a store is a folder or an s3:// URL; other URLs are not supported")
    # Absolute, since the traced program may change its directory.
    return LocalFolder(Path(location).expanduser().absolute())


@dataclass(frozen=True)
class LocalFolder:
    root: Path

    def __str__(self) -> str:
        return str(self.root)

    @property
    def workspace(self) -> Path:
        """The local folder for journals, locks and imports under way."""
        return self.root / WORK_FOLDER

    def names(self, inside: str = "") -> list[str]:
        try:
            return os.listdir(self.root / inside)  # noqa: PTH208 - no Path for each of 100,000
        except FileNotFoundError:
            return []

    def size(self, name: str) -> int:
        return (self.root / name).stat().st_size

    def read(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def open(self, name: str) -> Any:
        import pyarrow as pa

        return pa.OSFile(str(self.root / name))

    def write(self, name: str, content: bytes | memoryview, *, private: bool = False) -> None:
        path = self.root / name
        path.parent.mkdir(0o700 if private else 0o777, exist_ok=True)
        partial = path.with_name(f"_{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
        try:
            with os.fdopen(os.open(partial, flags, 0o600 if private else 0o666), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            self.adopt(name, partial)
        finally:
            partial.unlink(missing_ok=True)

    def adopt(self, name: str, file: Path) -> None:
        """Move a finished local file here."""
        path = self.root / name
        path.parent.mkdir(file.parent.stat().st_mode, exist_ok=True)
        file.replace(path)
        sync_folder(path.parent)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)


@dataclass(frozen=True)
class S3Folder:
    url: str

    def __str__(self) -> str:
        return f"s3://{self._path()}"

    @property
    def workspace(self) -> Path:
        from hashlib import sha256

        from platformdirs import user_state_path

        # One bucket name can stand on two servers.
        server = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")]
        place = repr((self._path(), self.url.partition("?")[2], server))
        return user_state_path("spangate") / sha256(place.encode()).hexdigest()[:16]

    def names(self, inside: str = "") -> list[str]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._path(inside), allow_not_found=True)
        return [file.base_name for file in self._client.get_file_info(selector)]

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return int(file.size())

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    def open(self, name: str) -> Any:
        return self._client.open_input_file(self._path(name))

    def write(self, name: str, content: bytes | memoryview, *, private: bool = False) -> None:
        with self._client.open_output_stream(self._path(name), compression=None) as file:
            file.write(content)

    def adopt(self, name: str, file: Path) -> None:
        self.write(name, file.read_bytes())
        file.unlink()

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._client.delete_file(self._path(name))

    def _path(self, name: str = "") -> str:
        # Neither the options nor any credentials before an `@` belong in a message.
        prefix = self.url[len("s3://") :].partition("?")[0].rpartition("@")[2]
        return f"{prefix.rstrip('/')}/{name}".rstrip("/")

    @property
    def _client(self) -> Any:
        return _connect(self, os.getpid())


Folder: TypeAlias = LocalFolder | S3Folder


@cache
def _connect(bucket: S3Folder, process: int) -> Any:
    """A client for each process, since a forked child cannot share its parent's connections."""
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri("s3" + bucket.url[len("s3") :])[0]
    except ValueError:
        raise InputError(
            "is no valid S3 URL",
            file=str(bucket),
            remedy="Write s3://BUCKET/PREFIX, with options such as ?region=eu-west-1",
        ) from None


def sync_folder(folder: Path) -> None:
    """Make the names in a folder outlast a power cut, where the system offers that."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
