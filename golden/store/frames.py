"""A journal is a run of frames. A reader takes them up to the first that is torn, which is where the writer died."""

import os
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO
from zlib import crc32

HEAD = struct.Struct("<BIqI")  # kind, case number, length of all that follows, checksum
DIGEST_LENGTH = 32


class Frame(IntEnum):
    BLOB = 1  # a digest, then the bytes that it covers
    CALL = 2  # starts a case, or replaces the one with its number
    OUTCOME = 3
    BACKWARD = 4
    DROP = 5  # the call turned out not to be a case
    ENVIRONMENT = 6
    NOTE = 7
    END = 8  # with the reason, if it is early
    RUNNING = 9  # the id of the case that a worker has taken up
    ANNEXED = 10  # the digest, offset and length of a blob in the journal's annex
    REPEATS = 11  # how many calls were left out because others have their signature
    RERUN = 12  # the cases that whoever takes the journal over must complete
    ATTACHED = 13  # bytes that belong to a case, and are no part of a recording
    DELTA = 14  # the digest and length of a blob, and the earlier blobs that it is rebuilt from


def _checksum(kind: int, number: int, length: int, payload: bytes) -> int:
    return crc32(payload, (kind << 24 ^ number ^ length) & 0xFFFFFFFF)


def frame(kind: Frame, number: int, payload: bytes, following: int = 0) -> bytes:
    """`following` counts a blob's bytes, which the caller writes after this."""
    length = len(payload) + following
    return HEAD.pack(kind, number, length, _checksum(kind, number, length, payload)) + payload


def frames(file: BinaryIO, offset: int = 0) -> Iterator[tuple[int, int, int, int, bytes]]:
    """Each whole frame's kind, number, offset, length and payload. A blob's payload is its digest alone."""
    size = file.seek(0, os.SEEK_END)
    while offset + HEAD.size <= size:
        file.seek(offset)
        kind, number, length, checksum = HEAD.unpack(file.read(HEAD.size))
        wanted = DIGEST_LENGTH if kind == Frame.BLOB else length
        if not 0 < wanted <= length <= size - offset - HEAD.size:
            return
        payload = file.read(wanted)
        if checksum != _checksum(kind, number, length, payload):
            return
        yield kind, number, offset, length, payload
        offset += HEAD.size + length


def payload_at(file: BinaryIO, offset: int) -> bytes:
    file.seek(offset)
    return file.read(HEAD.unpack(file.read(HEAD.size))[2])
