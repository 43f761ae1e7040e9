"""Decodes text files as editors and spreadsheets save them."""

import codecs


def decode(data: bytes) -> str:
    """With "\\n" at the end of each line."""
    text = _decode(data)
    if "\0" in text:
        raise ValueError("this is not a text file")
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32", errors="replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    # Without a mark, UTF-16 shows by the zero byte in each Latin letter.
    for encoding, high_bytes in (("utf-16-le", data[1:8:2]), ("utf-16-be", data[0:8:2])):
        if high_bytes == bytes(4):
            return data.decode(encoding, errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
