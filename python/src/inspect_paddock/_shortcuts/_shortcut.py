"""What all shortcuts share: the self-test, the setting that turns them off, and their view of a command."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from logging import getLogger
from typing import TYPE_CHECKING, Any

import anyio
import inspect_ai
from inspect_ai.util import ExecResult

if TYPE_CHECKING:
    from .._box import Box

logger = getLogger(__name__)

SETTING = "PADDOCK_NO_SHORTCUTS"


def turned_off() -> set[str]:
    """The names of the shortcuts that the user has turned off. "all" stands for every one."""
    return set(os.environ.get(SETTING, "").replace(",", " ").split())


@dataclass(frozen=True)
class Command:
    """The arguments of `Box.exec`."""

    cmd: list[str]
    input: str | bytes | None = None
    cwd: str | None = None
    env: dict[str, str] | None = None
    user: str | None = None
    timeout: int | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Further fields for the request to the server."""
    on_reply: Callable[[Mapping[str, Any]], None] | None = None
    """Is shown all the fields of the server's reply."""

    def with_extra(self, **fields: Any) -> "Command":
        return replace(self, extra={**self.extra, **fields})


Send = Callable[[Command], Awaitable[ExecResult[str]]]
"""Passes a command to the remaining shortcuts, and then to the server."""

OnExec = Callable[["Box", Command, Send], Awaitable[ExecResult[str]]]
"""Sees every command of every box. It returns `await send(command)` for one that it leaves alone."""


class Shortcut:
    """A faster way to get a result that Inspect would get anyway."""

    def __init__(
        self, name: str, self_test: Callable[[], Awaitable[None]], on_exec: OnExec | None = None
    ) -> None:
        self.name = name
        self.self_test = self_test
        """Raises an exception unless the installed Inspect behaves as the shortcut assumes."""
        self.on_exec = on_exec
        """It must check `usable`, and only once it has recognised a command, so that notices are relevant."""
        self.passed: bool | None = None
        """The result of the self-test, or None until there is one."""
        self._testing: anyio.Event | None = None

    async def usable(self) -> bool:
        """Whether the shortcut is on and its self-test, which runs once for the process, has passed."""
        if turned_off() & {"all", self.name}:
            return False
        while self.passed is None:
            if self._testing:
                await self._testing.wait()
            else:
                await self._test()
        return self.passed

    async def _test(self) -> None:
        """Set `passed`, unless the caller is cancelled first."""
        self._testing = testing = anyio.Event()
        try:
            await self.self_test()
            self.passed = True
        except Exception as error:
            self.passed = False
            logger.warning(
                f"paddock: the shortcut {self.name} is off, since its self-test failed with inspect-ai "
                f"{inspect_ai.__version__} ({type(error).__name__}: {error}). "
                "Results are the same, but slower."
            )
        finally:
            self._testing = None
            testing.set()
