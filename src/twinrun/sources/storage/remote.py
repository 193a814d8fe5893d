"""Object stores, web servers and whatever else fsspec opens, read by ranges."""

import posixpath
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote

from twinrun.base.errors import TwinrunError, UnreadableError, import_extra
from twinrun.sources import limits
from twinrun.sources.entries import Refusal
from twinrun.sources.storage import Listed, is_passed_over, without_secrets
from twinrun.sources.storage.records import CHANGED, CHUNK, Reader, Record
from twinrun.sources.storage.source import Source
from twinrun.sources.storage.spool import OnProgress, Spool

_SMALL_FILE = 256 << 10
"""One request fetches such a file whole."""
_LEAST_RANGE, _MOST_AHEAD = 64 << 10, 4 << 20
_SILENT_SECONDS = 60
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "Last-Modified")


class Connection:
    def __init__(self, url: str) -> None:
        self.url = url
        self.is_web = url.lower().startswith(("http://", "https://"))
        self.lost: str | None = None
        """Why, once it is. Each later file would otherwise wait out the client's retries."""
        fsspec = import_extra("fsspec", "remote", "a URL")
        options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
        if self.is_web:
            timeout = import_extra("aiohttp", "remote", "a URL").ClientTimeout(
                sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS
            )
            options |= {"client_kwargs": {"timeout": timeout, "trust_env": True}}
            options |= {"simple_links": False}
        elif url.startswith("s3://"):
            import_extra("s3fs", "s3", "an s3:// URL")
        try:
            self.system, self.path = fsspec.url_to_fs(url, **options)
        except Exception as error:
            raise TwinrunError(
                f"cannot open {without_secrets(url)}: {self._cause(error)}. Check the URL."
            ) from None

    @contextmanager
    def request(self, name: str) -> Iterator[Any]:
        """Every file system has errors of its own. Raises FileNotFoundError or UnreadableError."""
        if not self.lost:
            try:
                yield self.system
                return
            except (TwinrunError, Refusal):
                raise
            except Exception as error:
                # fsspec's HTTP client calls every failure a missing file.
                cause = error.__cause__ if self.is_web and error.__cause__ else error
                status = getattr(cause, "status", None)
                if isinstance(cause, FileNotFoundError) or status == 404:
                    raise FileNotFoundError("No such file") from None
                if isinstance(cause, PermissionError) or status in (401, 403):
                    denied = f"access is denied ({self._cause(cause)}). Check the credentials."
                    raise Refusal(denied).naming(name) from None
                self.lost = self._cause(cause)
        failed = f"the request failed ({self.lost}). Check the server and the credentials."
        raise Refusal(failed).naming(name)

    def _cause(self, error: BaseException) -> str:
        words = (str(error) or type(error).__name__).partition("\n")[0].rstrip(".").split(" ")
        return " ".join(without_secrets(word) if "://" in word else word for word in words)

    def is_folder(self) -> bool:
        with self.request(without_secrets(self.url)) as system:
            info = system.info(self.path)
        if self.is_web:  # A server adds the slash by a redirect.
            return str(info.get("url", self.path)).partition("?")[0].endswith("/")
        return bool(info["type"] == "directory")


class RemoteFolder:
    is_remote = True

    def __init__(self, connection: Connection, spool: Spool, *, of_file: bool) -> None:
        """The folder at the connection's URL, or the one that holds the file there."""
        self.connection, self.spool = connection, spool
        shown, self.root = without_secrets(connection.url), connection.path
        self._paths: dict[str, str] = {}
        self._infos: dict[str, dict[str, Any]] = {}
        self.file_name = ""
        if of_file:
            shown, name = posixpath.split(shown)
            self.file_name = unquote(name) if connection.is_web else name
            self._paths[self.file_name] = self.root  # With its query, which may be a signature.
            self.root = posixpath.dirname(self.root.partition("?")[0])
        elif connection.is_web and {"?", "#"} & set(self.root):  # Each file would be the index.
            raise TwinrunError(f"{shown} is a folder, so its URL cannot hold ? or #. Cut it there.")
        self.prefix, self.root = posixpath.join(shown, ""), posixpath.join(self.root, "")

    def list_files(self) -> Iterator[Listed]:
        found, pending = [], [""]
        while pending:
            folder = pending.pop()
            try:
                limits.NESTING.check(folder.count("/"))
                for name, info in self._children(folder):
                    if info["type"] == "directory":
                        pending.append(f"{folder}{name}/")
                    else:
                        found.append(folder + name)
                        self._infos[folder + name] = info
            except (Refusal, FileNotFoundError) as error:
                raise UnreadableError(f"cannot list {self.prefix}{folder}: {error}") from None
        return map(Listed, sorted(found))

    def _children(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        path = self._path(folder)
        with self.connection.request(self.prefix + folder) as system:
            infos = system.ls(path, detail=True)
        for info in infos:
            name = info["name"].removeprefix(path).removeprefix("./").rstrip("/")
            if self.connection.is_web:  # An index page also links to sortings and to its parents.
                name = "" if {"?", "#", ":"} & set(name) else unquote(name)
            if name not in ("", ".", "..") and "/" not in name and not is_passed_over(name):
                yield name, info

    def _path(self, relative: str) -> str:
        spelled = quote(relative) if self.connection.is_web else relative
        return self._paths.get(relative) or self.root + spelled

    def open(self, relative: str) -> Source:
        name, path = self.prefix + relative, self._path(relative)
        info = self._infos.get(relative, {})
        if info.get("size") is None:
            with self.connection.request(name) as system:
                info = system.info(path)
        if info["size"] is None:
            raise Refusal("the server does not give its size, so a cut would go unseen. Fetch it.")
        file = _RemoteFile(self.connection, name, path, info)
        if file.size > _SMALL_FILE and file.serves_ranges():
            return Source(file)
        file.version = {}  # One request cannot see two versions.
        if file.size > _SMALL_FILE:
            return Source(self.spool.copy(file, file.download(self.spool.progress)))
        return Source(self.spool.copy(file, [file.fetch(0, file.size)]))


class _RemoteFile(Record):
    def __init__(self, connection: Connection, name: str, path: str, info: dict[str, Any]) -> None:
        # Not seekable: a view that is out of order must be fetched whole, not a row a request.
        super().__init__(name, info["size"], seekable=False)
        self.connection, self.path = connection, path
        self.version = {key: info[key] for key in ("size", *_VERSION_KEYS) if key in info}

    @contextmanager
    def request(self) -> Iterator[Any]:
        try:
            with self.connection.request(self.name) as system:
                yield system
        except FileNotFoundError:
            raise Refusal("it is gone. Check that it exists.").naming(self.name) from None

    def serves_ranges(self) -> bool:
        if not self.connection.is_web:
            return True
        with (
            self.request() as system,
            system.open(self.path, size=self.size, cache_type="none") as file,
        ):
            file.seek(1)
            try:
                file.read(1)
            except ValueError:
                return False
        return True

    def fetch(self, start: int, stop: int) -> bytes:
        part = {} if (start, stop) == (0, self.size) else {"start": start, "end": stop}
        with self.request() as system:
            data: bytes = system.cat_file(self.path, **part)
        if len(data) != stop - start:
            raise CHANGED.naming(self.name)
        return data

    def download(self, progress: OnProgress) -> Iterator[bytes]:
        done = 0
        with self.request() as system, system.open(self.path, block_size=0) as stream:
            while piece := stream.read(CHUNK):
                yield piece
                done += len(piece)
                progress(done, self.size)
        if done != self.size:
            raise CHANGED.naming(self.name)

    def open(self) -> Reader:
        return _RangeReader(self)

    def verify(self) -> None:
        if self.version:
            with self.request() as system:
                info = system.info(self.path)
            if any(info.get(key, value) != value for key, value in self.version.items()):
                raise CHANGED.naming(self.name)

    def identity(self) -> Hashable:
        return self.name


class _RangeReader:
    """Asks for more at a time while each read begins where the last one ended."""

    def __init__(self, file: _RemoteFile) -> None:
        self.file = file
        self.start, self.window = 0, memoryview(b"")

    def fill(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            end = self.start + len(self.window)
            if not self.start <= offset < end:
                ahead = min(4 * len(self.window), _MOST_AHEAD) if offset == end else 0
                stop = min(offset + max(len(buffer), ahead, _LEAST_RANGE), self.file.size)
                if stop <= offset:
                    raise CHANGED.naming(self.file.name)
                self.start, self.window = offset, memoryview(self.file.fetch(offset, stop))
            piece = self.window[offset - self.start :][: len(buffer)]
            buffer[: len(piece)] = piece
            buffer, offset = buffer[len(piece) :], offset + len(piece)

    def close(self) -> None:
        """The connection belongs to the file system."""
