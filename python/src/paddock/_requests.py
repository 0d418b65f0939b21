"""Puts Python's values in the form that the server reads."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any


def _text(value: str) -> str | dict[str, str]:
    """Python keeps bytes that are not UTF-8 as lone surrogates, which JSON would lose."""
    try:
        value.encode()
    except UnicodeEncodeError:
        return {"base64": base64.b64encode(as_bytes(value)).decode()}
    return value


def as_bytes(value: str | bytes) -> bytes:
    try:
        return value.encode(errors="surrogateescape") if isinstance(value, str) else value
    except UnicodeEncodeError:  # half a character, as a model may write
        return str(value).encode(errors="replace")


def exec_request(
    args: Sequence[str], input: str | bytes | None, cwd: str | None, env: Mapping[str, str] | None
) -> dict[str, Any]:
    return {
        "args": [_text(str(arg)) for arg in args],
        "env": {name: _text(str(value)) for name, value in (env or {}).items()},
        "dir": _text(str(cwd or "")),
        "stdin": base64.b64encode(as_bytes(input or b"")).decode(),
    }
