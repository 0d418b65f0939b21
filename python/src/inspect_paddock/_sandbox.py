"""What one sample's boxes share."""

import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from logging import getLogger
from typing import Any

import anyio

from ._errors import PaddockFault, ServerError
from ._server import Server

logger = getLogger(__name__)

_MAX_DENIALS = 100


@dataclass
class Sandbox:
    server: Server
    id: str
    gated: bool
    fault: PaddockFault | None = None
    """The first fault. It is raised again, so that catching it cannot get the sample scored."""
    default_user: str | None = None
    stop_is_fault: bool = False
    logged: set[str] = field(default_factory=set)
    denials: set[str] = field(default_factory=set)
    last_event: int = 0

    async def change_network(self, change: dict[str, Any]) -> None:
        route, body = f"/v1/sandboxes/{self.id}/network", json.dumps(change).encode()
        try:
            try:
                await self.server.client.request("POST", route, body)
            except ServerError as error:
                raise error.starting() from None
        except PaddockFault as fault:
            self.fault = self.fault or fault
            raise

    @contextlib.asynccontextmanager
    async def setting_up(self) -> AsyncIterator[None]:
        try:
            await self.change_network({"setup": True})
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self.change_network({"setup": False})

    async def log_denials(self) -> None:
        """Tell the user, and not the model, what the gateway has refused since last time."""
        if not self.gated:
            return
        with contextlib.suppress(PaddockFault, ServerError):  # the next call reports it
            route = f"/v1/sandboxes/{self.id}/network?after={self.last_event}"
            network = json.loads(await self.server.client.request("GET", route))
            self.last_event = network["last"]
            if "fault" in network:
                self.fault = self.fault or PaddockFault(network["fault"])
            for denial in network["denials"]:
                if denial not in self.denials and len(self.denials) < _MAX_DENIALS:
                    self.denials.add(denial)
                    logger.warning(f"paddock: {denial}")
