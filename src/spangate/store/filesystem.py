"""Where a store's files are: on a disk or in an S3 bucket. A file appears whole or not at all."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from spangate.errors import InputError
from spangate.file_locks import BINARY, hold_lock
from spangate.files import StrPath
from spangate.store import layout


def is_remote(location: StrPath) -> bool:
    """Return whether a location is an `s3://` URL."""
    return os.fspath(location).lower().startswith("s3://")


def display_name(location: StrPath) -> str:
    """Return a location as a message may show it: without a URL's credentials and options."""
    return str(S3Folder(os.fspath(location))) if is_remote(location) else os.fspath(location)


def open_folder(location: StrPath) -> Folder:
    """Return the folder at a path or an `s3://` URL, whether or not it exists."""
    if is_remote(location):
        return S3Folder(os.fspath(location))
    if "://" in os.fspath(location):
        raise InputError("a store is a folder or an s3:// URL; other URLs are not supported")
    # Absolute, since the traced program may change its directory.
    return LocalFolder(Path(location).expanduser().absolute())


class Folder(ABC):
    """A store's files, by names relative to its root. A missing one is a FileNotFoundError."""

    @property
    @abstractmethod
    def work_dir(self) -> Path:
        """Return the local folder for journals, locks, and imports that are under way."""

    @abstractmethod
    def list_names(self, subfolder: str = "") -> list[str]:
        """Return the names in the root or in a subfolder; none if it does not exist."""

    @abstractmethod
    def size(self, name: str) -> int:
        """Return a file's size in bytes."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Return a file's content."""

    @abstractmethod
    def open(self, name: str) -> Any:
        """Return a pyarrow file for reading."""

    @abstractmethod
    def write(self, name: str, content: bytes | memoryview, *, private: bool = False) -> None:
        """Write a file atomically. On a disk, a `private` one is readable only by its owner."""

    @abstractmethod
    def move_in(self, name: str, file: Path) -> None:
        """Move a finished local file here, atomically."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete a file if it exists."""

    def lock_maintenance(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Return the lock for importing, merging and pruning. Readers and journals ignore it."""
        self.work_dir.mkdir(parents=True, exist_ok=True)
        return hold_lock(self.work_dir / "upkeep.lock", wait=wait)

    def lock_sealing(self, *, shared: bool) -> AbstractContextManager[bool]:
        """Return the lock that sealers share, and that excludes them while journals are edited."""
        return hold_lock(self.work_dir / "sealing.lock", shared=shared)


@dataclass(frozen=True)
class LocalFolder(Folder):
    """A folder on a disk."""

    root: Path

    def __str__(self) -> str:
        return str(self.root)

    @property
    def work_dir(self) -> Path:
        """Return the store's own `_journal` folder."""
        return self.root / layout.WORK_FOLDER

    def list_names(self, subfolder: str = "") -> list[str]:
        """Return the names in the root or in a subfolder."""
        try:
            return os.listdir(self.root / subfolder)  # noqa: PTH208 - a `Path` per file is slow
        except FileNotFoundError:
            return []

    def size(self, name: str) -> int:
        """Return a file's size in bytes."""
        return (self.root / name).stat().st_size

    def read(self, name: str) -> bytes:
        """Return a file's content."""
        return (self.root / name).read_bytes()

    def open(self, name: str) -> Any:
        """Return a pyarrow file for reading."""
        import pyarrow as pa

        return pa.OSFile(str(self.root / name))

    def write(self, name: str, content: bytes | memoryview, *, private: bool = False) -> None:
        """Write under a name that readers skip, wait for the disk, and rename."""
        path = self.root / name
        path.parent.mkdir(0o700 if private else 0o777, exist_ok=True)
        partial = path.with_name(f"_{os.urandom(6).hex()}{layout.PARTIAL_SUFFIX}")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
        try:
            with os.fdopen(os.open(partial, flags, 0o600 if private else 0o666), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            self.move_in(name, partial)
        finally:
            partial.unlink(missing_ok=True)

    def move_in(self, name: str, file: Path) -> None:
        """Rename a file on the same disk. A new subfolder gets the permissions of its old one."""
        path = self.root / name
        path.parent.mkdir(file.parent.stat().st_mode, exist_ok=True)
        file.replace(path)
        sync_folder(path.parent)

    def delete(self, name: str) -> None:
        """Delete a file if it exists."""
        (self.root / name).unlink(missing_ok=True)


@dataclass(frozen=True)
class S3Folder(Folder):
    """A prefix in an S3 bucket. Its URL may hold credentials, so messages show `str(folder)`."""

    url: str

    def __str__(self) -> str:
        return f"s3://{self._to_key()}"

    @property
    def work_dir(self) -> Path:
        """Return a folder for this bucket and prefix in the user's state folder."""
        from hashlib import sha256

        from platformdirs import user_state_path

        # Two servers may each have a bucket of the same name.
        server = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")]
        identity = repr((self._to_key(), self.url.partition("?")[2], server))
        return user_state_path("spangate") / sha256(identity.encode()).hexdigest()[:16]

    def list_names(self, subfolder: str = "") -> list[str]:
        """Return the names under the prefix or under a subfolder of it."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._to_key(subfolder), allow_not_found=True)
        return [file.base_name for file in self._client.get_file_info(selector)]

    def size(self, name: str) -> int:
        """Return an object's size in bytes."""
        with self.open(name) as file:
            return int(file.size())

    def read(self, name: str) -> bytes:
        """Download an object."""
        with self.open(name) as file:
            return bytes(file.read())

    def open(self, name: str) -> Any:
        """Return a pyarrow file that downloads the ranges that are read."""
        return self._client.open_input_file(self._to_key(name))

    def write(self, name: str, content: bytes | memoryview, *, private: bool = False) -> None:
        """Upload an object. S3 has no owner-only files, so `private` has no effect."""
        with self._client.open_output_stream(self._to_key(name), compression=None) as file:
            file.write(content)

    def move_in(self, name: str, file: Path) -> None:
        """Upload a local file, and delete it."""
        self.write(name, file.read_bytes())
        file.unlink()

    def delete(self, name: str) -> None:
        """Delete an object if it exists."""
        with suppress(FileNotFoundError):
            self._client.delete_file(self._to_key(name))

    def _to_key(self, name: str = "") -> str:
        """Return `BUCKET/PREFIX/name`, without the URL's credentials and options."""
        prefix = self.url[len("s3://") :].partition("?")[0].rpartition("@")[2]
        return f"{prefix.rstrip('/')}/{name}".rstrip("/")

    @property
    def _client(self) -> Any:
        return _connect(self, os.getpid())


@cache
def _connect(folder: S3Folder, process_id: int) -> Any:
    """One client per process, since a forked child cannot share its parent's connections."""
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri("s3" + folder.url[len("s3") :])[0]
    except ValueError:
        raise InputError(
            "is not a valid S3 URL",
            file=str(folder),
            remedy="Write s3://BUCKET/PREFIX, with options such as ?region=eu-west-1",
        ) from None


@dataclass(frozen=True)
class SegmentFiles:
    """The names of one segment's three files."""

    folder: Folder
    name: str

    def __str__(self) -> str:
        return f"{self.folder}/{self.spans_file}"

    @property
    def spans_file(self) -> str:
        """Return the name of the Parquet file with the meta and summary tiers."""
        return self.name + layout.SPANS_SUFFIX

    @property
    def full_file(self) -> str:
        """Return the name of the Parquet file with the full tier, which need not exist."""
        return f"{layout.FULL_FOLDER}/{self.name}{layout.FULL_SUFFIX}"

    @property
    def index_file(self) -> str:
        """Return the name of the index, which need not exist."""
        return f"{layout.INDEX_FOLDER}/{self.name}{layout.INDEX_SUFFIX}"


def sync_folder(folder: Path) -> None:
    """Make the names in a local folder survive a power cut, where the system offers that."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
