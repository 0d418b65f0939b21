"""Paddock sandboxes for Inspect.

Installing this package registers the sandbox type `paddock`, and `k8s` if no other package has it.
"""

from . import k8s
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
    "k8s",
    "set_allow",
]
