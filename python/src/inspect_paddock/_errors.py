"""Turns the server's errors into the exceptions that Inspect documents."""

import errno
import os
from typing import Any

from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

# From here, because the last release of Inspect for Python 3.10 does not export it.
from inspect_ai.util._sandbox.events import SandboxTimeoutError  # type: ignore[attr-defined]


class PaddockFault(Exception):
    """Paddock or the infrastructure failed, so the sample must not be scored.

    It derives from nothing that tools catch. The sample ends in an error, and
    `--retry-on-error` runs it again.
    """


class StoppedFromOutside(PaddockFault, SandboxUnavailableError):
    """Somebody stopped the box, as with `docker stop`. A tool gets a plain `PaddockFault` instead."""


class ContainerRestartedError(PaddockFault):
    """A box stopped from within, and the config asks for that to end the sample."""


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
            case "forbidden":
                return PermissionError(errno.EPERM, str(self))
            case "too_large":
                return OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
            case "timeout":
                timeout = SandboxTimeoutError(str(self), self.body.get("output"))
                timeout.reason = "command"
                return timeout
            case "unavailable":
                return SandboxUnavailableError(str(self))
            case "unknown_user":
                return SandboxUserUnsupportedError(str(self))
            case "invalid":
                return ValueError(str(self))
            case "fault" if self.body.get("stopped"):
                return StoppedFromOutside(str(self))
        return PaddockFault(str(self))
