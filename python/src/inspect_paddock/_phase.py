"""Tells which part of a sample a call comes from. Inspect gives a provider no direct way to ask."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from inspect_ai.event import Event, SpanBeginEvent
from inspect_ai.log import Transcript, transcript
from inspect_ai.util import current_span_id

from ._inspect_private import has_trusted_caller

_trusted_spans: ContextVar[tuple[str | None, ...]] = ContextVar("paddock_trusted", default=())


@contextlib.contextmanager
def trusted() -> Iterator[None]:
    """Lift the limits of T1 and T2 from the commands in the block. The model must have no say in them.

    A tool that the model calls during the block is still limited.
    """
    token = _trusted_spans.set((*_trusted_spans.get(), current_span_id()))
    try:
        yield
    finally:
        _trusted_spans.reset(token)


@dataclass
class _SpanIndex:
    """The spans among the first `events_read` events of a transcript."""

    spans: dict[str, SpanBeginEvent] = field(default_factory=dict)
    events_read: int = 0

    def read(self, events: Sequence[Event], start: int) -> None:
        self.spans |= {event.id: event for event in events[start:] if isinstance(event, SpanBeginEvent)}
        self.events_read = len(events)


_indexes: WeakKeyDictionary[Transcript, _SpanIndex] = WeakKeyDictionary()


def all_spans() -> dict[str, SpanBeginEvent]:
    return {event.id: event for event in transcript().events if isinstance(event, SpanBeginEvent)}


def _current_lineage() -> Iterator[tuple[str | None, str | None]]:
    """The lineage of the current span. It reads only the events that are new since the last call."""
    span = current_span_id()
    if not span:
        return lineage(span, {})
    log = transcript()
    index = _indexes.get(log) or _indexes.setdefault(log, _SpanIndex())
    # A transcript that drops or restores old events moves the rest, so a miss reads it all.
    for start in (index.events_read, 0):
        if span not in index.spans:
            index.read(log.events, start)
    return lineage(span, index.spans)


def lineage(span: str | None, spans: dict[str, SpanBeginEvent]) -> Iterator[tuple[str | None, str | None]]:
    """The id and type of a span and of those around it. An unknown one counts as a tool's."""
    while span in spans:
        yield span, spans[span].type
        span = spans[span].parent_id
    yield span, "tool" if span else None


def in_tool_call() -> bool:
    """Whether the model may be behind this call. When unsure, it may."""
    return any(kind == "tool" for _, kind in _current_lineage())


def in_scorer() -> bool:
    """Whether a scorer is behind this call, perhaps through a tool of its own."""
    return any(kind == "scorer" for _, kind in _current_lineage())


def is_trusted(setup: Sequence[object]) -> bool:
    """Whether this call comes from setup, scoring, tool injection or a trusted block.

    When those and tool calls are nested, the innermost one decides.
    """
    if has_trusted_caller(setup):
        return True
    for span, kind in _current_lineage():
        if span in _trusted_spans.get() or kind == "scorer":
            return True
        if kind == "tool":
            break
    return False
