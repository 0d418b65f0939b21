"""Paddock sandboxes for Inspect.

Installing this package registers the sandbox type `paddock`, and `k8s` and `proxmox` if no other
package has them.
"""

from paddock._errors import PaddockConfigError, PaddockFault

from . import k8s, proxmox
from ._box import PaddockConnection
from ._config import PaddockConfig
from ._network import allow, set_allow
from ._phase import trusted
from ._provider import PaddockSandboxEnvironment

__all__ = [
    "PaddockConfig",
    "PaddockConfigError",
    "PaddockConnection",
    "PaddockFault",
    "PaddockSandboxEnvironment",
    "allow",
    "k8s",
    "proxmox",
    "set_allow",
    "trusted",
]
