"""Find damage inside a PNG, which Pillow would decode into wrong pixels without a word."""

import struct
import zlib

_PNG_SIGNATURE_BYTES = 8


def check_png(data: bytes) -> None:
    """Raise ValueError if a checksum of the pixels is wrong. Pillow compares only those of the other chunks."""
    start = _PNG_SIGNATURE_BYTES
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        if kind == b"IEND":
            return
        end = start + 8 + length
        if kind == b"IDAT" and zlib.crc32(data[start + 4 : end]).to_bytes(4) != data[end : end + 4]:
            raise ValueError("it is damaged (its pixels do not match their checksum)")
        start = end + 4
