"""Turns the server's errors into the exceptions that Inspect documents."""

import errno
import os

from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

from paddock._errors import PaddockFault, ServerError

from ._inspect_private import timeout_error


class StoppedFromOutside(PaddockFault, SandboxUnavailableError):
    """Somebody stopped the box, as with `docker stop`. A tool gets a plain `PaddockFault` instead."""


class ContainerRestartedError(PaddockFault):
    """A box stopped from within, and the config asks for that to end the sample."""


def for_inspect(error: ServerError, path: str) -> Exception:
    """The exception for a call about the file or program at `path`."""
    match error.body["kind"]:
        case "file" if error.body["errno"] == "EROFS":
            # Tools report this one to the model; a bare OSError would end the sample.
            return PermissionError(errno.EROFS, os.strerror(errno.EROFS), path)
        case "too_large":
            return OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        case "timeout":
            return timeout_error(str(error), error.body.get("output"))
        case "unavailable":
            return SandboxUnavailableError(str(error))
        case "unknown_user":
            return SandboxUserUnsupportedError(str(error))
        case "fault" if error.body.get("stopped"):
            return StoppedFromOutside(str(error))
    return error.in_box(path)
