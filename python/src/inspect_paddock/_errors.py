"""Turns the server's errors into the exceptions that Inspect documents."""

import errno
import os
from typing import Any

from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)


class PaddockFault(Exception):
    """Paddock or the infrastructure failed, so the sample must not be scored.

    It derives from nothing that tools catch. The sample ends in an error, and
    `--retry-on-error` runs it again.
    """


class PaddockConfigError(Exception):
    """The sandbox's configuration cannot be used as it is written."""


class ServerError(Exception):
    """An error as the server reported it."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(body["message"])
        self.body = body

    def starting(self) -> Exception:
        """The exception for a sandbox that did not start."""
        wrong = self.body["kind"] in ("spec", "invalid")
        return (PaddockConfigError if wrong else PaddockFault)(str(self))

    def in_box(self, path: str) -> Exception:
        """The exception for a call about the file or program at `path`."""
        match self.body["kind"]:
            case "file":
                number = getattr(errno, self.body["errno"], errno.EIO)
                if number == errno.EROFS:
                    # Tools report this one to the model; a bare OSError would end the sample.
                    return PermissionError(number, os.strerror(number), path)
                return OSError(number, str(self).rpartition(": ")[2].capitalize(), path)
            case "too_large":
                return OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
            case "timeout":
                return SandboxTimeoutError(str(self), self.body.get("output"), reason="command")
            case "unavailable":
                return SandboxUnavailableError(str(self))
            case "unknown_user":
                return SandboxUserUnsupportedError(str(self))
            case "invalid":
                return ValueError(str(self))
        return PaddockFault(str(self))
