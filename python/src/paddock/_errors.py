"""The exceptions that say whose fault a failure was."""

import errno
from typing import Any


class PaddockFault(Exception):
    """Paddock or the infrastructure failed, so the agent's work must not be scored.

    It derives from nothing that tools catch. Under Inspect the sample ends in an error, and
    `--retry-on-error` runs it again.
    """


class PaddockConfigError(Exception):
    """The sandbox's configuration cannot be used as it is written."""


class BoxUnavailableError(Exception):
    """Something inside the box ended it, or got in the way. The message is fit to show to the agent."""


class CommandTimeoutError(TimeoutError):
    """A command outran its timeout, and was ended with all that it started, other than daemons."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output
        """What it had printed."""


class ServerError(Exception):
    """An error as the server reported it."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(body["message"])
        self.body = body

    def starting(self) -> Exception:
        """The exception for a sandbox that did not start."""
        if self.body["kind"] in ("spec", "invalid"):
            return PaddockConfigError(str(self))
        return PaddockFault(str(self))

    def in_box(self, path: str) -> Exception:
        """The exception for a call about the file or program at `path`."""
        match self.body["kind"]:
            case "file":
                number = getattr(errno, self.body["errno"], errno.EIO)
                # OSError prints the path itself, so only the description after the path is shown.
                description = str(self).rpartition(": ")[2].capitalize()
                return OSError(number, description, path)
            case "forbidden":
                return PermissionError(errno.EPERM, str(self))
            case "too_large":
                return OSError(errno.EFBIG, "File is larger than the limit", path)
            case "timeout":
                return CommandTimeoutError(str(self), self.body.get("output", ""))
            case "unavailable":
                return BoxUnavailableError(str(self))
            case "invalid" | "unknown_user":
                return ValueError(str(self))
        return PaddockFault(str(self))
