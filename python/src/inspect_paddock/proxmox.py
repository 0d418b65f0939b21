"""The names of `proxmoxsandbox`, served by Paddock.

Write `from inspect_paddock.proxmox import ...` in place of `from proxmoxsandbox.schema import ...`.
"""

import importlib.util

from ._inspect_private import register_sandbox_type
from ._provider import ProxmoxSandboxEnvironment
from ._proxmox_schema import (
    DhcpRange,
    HttpHeader,
    ProxmoxInstanceConfig,
    ProxmoxSandboxEnvironmentConfig,
    SdnConfig,
    SubnetConfig,
    VmConfig,
    VmNicConfig,
    VmSourceConfig,
    VnetConfig,
)

__all__ = [
    "DhcpRange",
    "HttpHeader",
    "ProxmoxInstanceConfig",
    "ProxmoxSandboxEnvironment",
    "ProxmoxSandboxEnvironmentConfig",
    "SdnConfig",
    "SubnetConfig",
    "VmConfig",
    "VmNicConfig",
    "VmSourceConfig",
    "VnetConfig",
]

if importlib.util.find_spec("proxmoxsandbox") is None:
    register_sandbox_type(ProxmoxSandboxEnvironment, "inspect_paddock/proxmox")
