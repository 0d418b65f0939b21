"""The state that the tasks of one evaluation share."""

import sys
import time
from logging import getLogger
from typing import Any

import anyio

from paddock._server import Server, command_line

from ._gaps import GapSummary

logger = getLogger(__name__)

_PROGRESS_SECONDS = 5


class Evaluation:
    """The server of the evaluation in progress. The next one starts its own, with fresh settings."""

    def __init__(self) -> None:
        self.tasks = 0
        self.gaps = GapSummary()
        self._servers: list[Server] = []
        self._last_shown: dict[str, float] = {}
        """When each notice was last shown, by its text."""

    def server(self) -> Server:
        """The live server. One is started if there is none."""
        if not self._servers or not self._servers[-1].alive():
            self._servers.append(Server())
        return self._servers[-1]

    async def notify(self, notice: dict[str, Any]) -> None:
        """Show a notice from the server once, or every few seconds if it reports progress."""
        kind = notice["kind"]
        text = f"paddock: {notice['text']}"
        now = time.monotonic()
        if kind == "waiting":
            await self._keep_finished_sandboxes()
        last = self._last_shown.get(text)
        if last is not None and (kind != "progress" or now - last < _PROGRESS_SECONDS):
            return
        self._last_shown[text] = now
        if kind in ("warning", "waiting"):
            logger.warning(text)
        else:
            share = f" ({100 * notice.get('done', 0) // notice['total']}%)" if notice.get("total") else ""
            logger.info(text + share)
            print(text + share, file=sys.stderr)

    async def _keep_finished_sandboxes(self) -> None:
        """Mark the sandboxes of finished samples as kept, so that no start waits for their memory.

        Under --no-sandbox-cleanup, Inspect does not tell a provider that a sample is over.
        """
        server = self.server()
        for sandbox, is_over in list(server.unremoved.items()):
            if is_over():
                server.unremoved[sandbox] = lambda: False
                await server.keep(sandbox)

    async def finish(self, keep: bool) -> None:
        """Stop the servers, unless a task is still running."""
        if self.tasks > 0:
            return
        servers = self._servers
        self._servers = []
        self._last_shown = {}
        with anyio.CancelScope(shield=True):
            kept = [sandbox for server in servers for sandbox in await server.stop(keep)]
        self.gaps.report()
        if kept:
            _print_kept(kept)


def _print_kept(kept: list[dict[str, Any]]) -> None:
    print("\nPaddock sandboxes that were kept:")
    for sandbox in kept:
        labels = " ".join(f"{name}={value}" for name, value in sandbox.get("labels", {}).items())
        print(f"  {sandbox['id']}  {labels}")
    print(f"Enter one:   {command_line('shell', kept[0]['id'])}")
    print("Remove them: inspect sandbox cleanup paddock [ID]\n")
