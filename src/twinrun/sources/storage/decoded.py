"""Records whose bytes are encoded: deflate, base64, and bytes pickled as text."""

import binascii
import codecs
from collections.abc import Generator, Hashable

from zlib_ng import zlib_ng

from twinrun.sources.entries import damaged
from twinrun.sources.storage.records import CHUNK, Reader, Record


class Decoded(Record):
    __slots__ = ("encoded",)

    def __init__(self, encoded: Record, size: int) -> None:
        super().__init__(encoded.name, size, seekable=False)
        self.encoded = encoded

    def pieces(self) -> Generator[bytes, None, None]:
        """The decoded bytes from the start, in pieces of bounded size."""
        raise NotImplementedError

    def open(self) -> Reader:
        return _ForwardReader(self)

    def verify(self) -> None:
        self.encoded.verify()

    def identity(self) -> Hashable:
        return self.encoded.identity()


class Inflated(Decoded):
    __slots__ = ()

    def pieces(self) -> Generator[bytes, None, None]:
        inflater = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
        try:
            for chunk in self.encoded.chunks(0, self.encoded.size):
                pending: bytes | memoryview = chunk
                while piece := inflater.decompress(pending, CHUNK):
                    yield piece
                    pending = inflater.unconsumed_tail
                if inflater.eof:
                    return
        except zlib_ng.error:  # type: ignore[misc]  # Its stub calls it an instance.
            raise damaged("its compressed data is damaged").naming(self.name) from None


class Latin1(Decoded):
    """Pickle protocols 1 and 2 store each byte as a character, in UTF-8."""

    __slots__ = ()

    def pieces(self) -> Generator[bytes, None, None]:
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            for chunk in self.encoded.chunks(0, self.encoded.size):
                yield decoder.decode(chunk).encode("latin-1")
        except UnicodeError:
            raise damaged("a pickled array's data is damaged").naming(self.name) from None


class Base64(Decoded):
    __slots__ = ()

    def __init__(self, encoded: Record) -> None:
        if encoded.size % 4:
            raise damaged("its base64 data is damaged")
        padding = encoded.read(encoded.size - 2, 2).count(b"=")
        super().__init__(encoded, encoded.size // 4 * 3 - padding)

    def pieces(self) -> Generator[bytes, None, None]:
        try:
            for chunk in self.encoded.chunks(0, self.encoded.size):
                yield binascii.a2b_base64(chunk, strict_mode=True)
        except ValueError:
            raise damaged("its base64 data is damaged").naming(self.name) from None


class _ForwardReader:
    def __init__(self, record: Decoded) -> None:
        self.record = record
        self._rewind()

    def _rewind(self) -> None:
        self.pieces = self.record.pieces()
        self.piece = memoryview(b"")
        self.piece_start = 0

    def fill(self, buffer: memoryview, offset: int) -> None:
        if offset < self.piece_start:
            self.close()
            self._rewind()
        while buffer:
            available = self.piece[offset - self.piece_start :][: len(buffer)]
            if not available:
                self._advance()
            buffer[: len(available)] = available
            buffer, offset = buffer[len(available) :], offset + len(available)

    def _advance(self) -> None:
        self.piece_start += len(self.piece)
        piece = next(self.pieces, None)
        if piece is None:
            raise damaged("its encoded data ends early").naming(self.record.name)
        self.piece = memoryview(piece)

    def close(self) -> None:
        self.pieces.close()
