"""The outside of a model file: a header, a JSON description, and the bytes that the description refers to."""

import hashlib
import json
import os
import struct
from collections.abc import Sequence
from typing import IO, Any

#: Raise it whenever an older library could misread what this one writes.
FORMAT_VERSION = 2
MAX_DESCRIPTION_BYTES = 1 << 30

_MAGIC = b"\x89ENSKIT\n"
_HEADER = struct.Struct("<8sIQQ32s")  # The magic, the version, the two lengths, and the digest of the rest.


class ModelFileError(ValueError):
    """A file is not a model that this version can load, or needs classes that are not trusted."""


def write_container(file: IO[bytes], description: Any, chunks: Sequence[Any]) -> None:
    text = json.dumps(description, allow_nan=False, separators=(",", ":")).encode()
    if len(text) > MAX_DESCRIPTION_BYTES:
        raise ValueError(f"The model's description takes {len(text):,} bytes: {_limit()}")
    digest = hashlib.sha256(text)
    for chunk in chunks:
        digest.update(chunk)
    file.write(_HEADER.pack(_MAGIC, FORMAT_VERSION, len(text), sum(map(len, chunks)), digest.digest()))
    file.writelines([text, *chunks])


def read_container(file: IO[bytes]) -> tuple[Any, memoryview, int]:
    """The description, the bytes and the format version.

    Nothing is compressed, so no more is read than the file holds.
    """
    header = file.read(_HEADER.size)
    if not header or not _MAGIC.startswith(header[: len(_MAGIC)]):
        hint = " It looks like a pickle, which is never loaded." * header.startswith(b"\x80")
        raise ModelFileError(f"it is not an ensemble_kit model file.{hint}")
    if len(header) < _HEADER.size:
        raise ModelFileError("it is truncated, within its header.")
    _, version, n_text, n_data, expected = _HEADER.unpack(header)
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"it has the newer format version {version}, and this ensemble_kit reads up to version "
            f"{FORMAT_VERSION}. Upgrade ensemble_kit."
        )
    if n_text > MAX_DESCRIPTION_BYTES:
        raise ModelFileError(f"it is oversized, with a description of {n_text:,} bytes: {_limit()}")
    size, stated = os.fstat(file.fileno()).st_size, _HEADER.size + n_text + n_data
    if size != stated:
        fault = "truncated" if size < stated else "oversized"
        raise ModelFileError(f"it is {fault}: it has {size:,} bytes, and its header says {stated:,}.")
    body = file.read(n_text + n_data)
    if not version or hashlib.sha256(body).digest() != expected:
        raise ModelFileError("it is damaged or has been altered: its checksum does not match.")
    return json.loads(body[:n_text]), memoryview(body)[n_text:], version


def _limit() -> str:
    return f"the limit is {MAX_DESCRIPTION_BYTES:,}."
