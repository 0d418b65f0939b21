"""Paddock sandboxes for Inspect. Installing this package registers the sandbox type `paddock`."""

from ._config import PaddockConfig
from ._errors import PaddockConfigError, PaddockFault
from ._network import allow, set_allow
from ._provider import PaddockSandboxEnvironment

__all__ = [
    "PaddockConfig",
    "PaddockConfigError",
    "PaddockFault",
    "PaddockSandboxEnvironment",
    "allow",
    "set_allow",
]
