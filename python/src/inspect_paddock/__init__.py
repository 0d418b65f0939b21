"""Paddock sandboxes for Inspect. Installing this package registers the sandbox type `paddock`."""

from ._errors import PaddockConfigError, PaddockFault
from ._provider import PaddockSandboxEnvironment

__all__ = ["PaddockConfigError", "PaddockFault", "PaddockSandboxEnvironment"]
