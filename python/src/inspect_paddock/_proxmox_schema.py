"""The config model of `proxmoxsandbox.schema`. The server checks what the values mean."""

import json
import os
from logging import getLogger
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyAddress,
    IPvAnyNetwork,
    SecretStr,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from ._inspect_private import warn_once

logger = getLogger(__name__)

_CONNECTION_FIELDS = {"host", "port", "user", "user_realm", "password", "node", "verify_tls", "image_storage"}

OsType = Literal[
    "l24", "l26", "other", "solaris", "w2k", "w2k3", "w2k8", "win7", "win8", "win10", "win11", "wvista", "wxp"
]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_serializer(mode="wrap")
    def _keep_none(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        """Inspect's logs leave out None, so a retry would turn `sdn_config=None` into an open network."""
        fields = type(self).model_fields
        stated = {name: None for name, value in self if value is None and fields[name].default is not None}
        return dict(dump(self), **(stated if info.exclude_none else {}))


class DhcpRange(_Model):
    """The first and last address to hand out."""

    start: IPvAnyAddress
    end: IPvAnyAddress


class SubnetConfig(_Model):
    """A range of addresses on a VNet. `snat` gives it a way out."""

    cidr: IPvAnyNetwork
    gateway: IPvAnyAddress
    snat: bool
    dhcp_ranges: tuple[DhcpRange, ...]


class VnetConfig(_Model):
    """A network that each sample has its own copy of. Without subnets it is a bare Ethernet."""

    alias: str | None = None
    subnets: tuple[SubnetConfig, ...] = ()


class SdnConfig(_Model):
    """A sample's networks."""

    vnet_configs: tuple[VnetConfig, ...]
    use_pve_ipam_dnsnmasq: bool = True


class VmSourceConfig(_Model):
    """Where a VM's disk comes from. Exactly one field is set."""

    built_in: Literal["ubuntu24.04", "debian13", "kali2025.4"] | None = None
    ova: Path | None = None
    """A relative path starts at the current folder, which is the task's own while Inspect loads it."""
    existing_vm_template_tag: str | None = None

    @field_validator("ova")
    @classmethod
    def _locate(cls, ova: Path | None) -> Path | None:
        return ova and Path(os.path.abspath(ova))


class VmNicConfig(_Model):
    """A NIC on one of the sample's VNets, or else on the server's VNet with that alias."""

    vnet_alias: str
    mac: str | None = None
    ipv4: IPvAnyAddress | None = None


class VmConfig(_Model):
    """One virtual machine."""

    vm_source_config: VmSourceConfig
    name: str | None = None
    ram_mb: int | None = 2048
    vcpus: int | None = 2
    nics: tuple[VmNicConfig, ...] | None = None
    is_sandbox: bool = True
    uefi_boot: bool = False
    disk_controller: Literal["scsi", "ide"] | None = None
    nic_controller: Literal["virtio", "e1000"] | None = None
    firewall: bool = False
    """It has no effect: Paddock isolates every NIC."""
    os_type: OsType | None = "l26"
    cpu: str | None = None
    await_before_next_vm: bool = False


class ProxmoxSandboxEnvironmentConfig(_Model):
    """A sample's virtual machines and networks."""

    instance_pool_id: str = "default"
    sdn_config: SdnConfig | Literal["auto"] | None = "auto"
    vms_config: tuple[VmConfig, ...] = (VmConfig(vm_source_config=VmSourceConfig(built_in="ubuntu24.04")),)

    @model_validator(mode="before")
    @classmethod
    def _adopt(cls, data: Any) -> Any:
        if is_proxmox(data):
            data = data.model_dump(mode="json")
        if not isinstance(data, dict) or _CONNECTION_FIELDS.isdisjoint(data):
            return data
        warn_once(
            logger,
            "paddock: the connection fields of a Proxmox config (host, password, image_storage and the like) "
            "are ignored; the environment is used instead: the PROXMOX_* variables, or PROXMOX_CONFIG_FILE",
        )
        return {name: value for name, value in data.items() if name not in _CONNECTION_FIELDS}


class HttpHeader(_Model):
    """A header for every request to a server."""

    name: str
    value: SecretStr


class ProxmoxInstanceConfig(_Model):
    """One server, as an entry of `instances` in PROXMOX_CONFIG_FILE."""

    instance_id: str
    pool_id: str
    host: str
    port: int
    user: str
    user_realm: str
    password: SecretStr
    node: str
    verify_tls: bool
    image_storage: str = Field(default_factory=lambda: os.environ.get("PROXMOX_IMAGE_STORAGE", "local-lvm"))
    extra_headers: tuple[HttpHeader, ...] = ()


def is_proxmox(config: object) -> bool:
    """Whether this is a ProxmoxSandboxEnvironmentConfig, Paddock's or that of the proxmoxsandbox plugin."""
    names = (kind.__name__ for kind in type(config).__mro__)
    return isinstance(config, BaseModel) and ProxmoxSandboxEnvironmentConfig.__name__ in names


def proxmox_text(config: object) -> str:
    """A config as the server reads it. What is left at its default counts as not stated."""
    model = ProxmoxSandboxEnvironmentConfig.model_validate(config)
    return json.dumps(model.model_dump(mode="json", exclude_defaults=True), indent=1, ensure_ascii=False)
