"""Which part of a sample a call comes from."""

import anyio
from inspect_ai.log import Transcript
from inspect_ai.log._transcript import init_transcript
from inspect_ai.util import span

from inspect_paddock._phase import in_scorer, in_tool_call, is_trusted


class CountingEvents(list):
    """Counts the events that are read from it."""

    read = 0

    def __iter__(self):
        self.read += len(self)
        return super().__iter__()

    def __getitem__(self, index):
        found = super().__getitem__(index)
        self.read += len(found) if isinstance(index, slice) else 1
        return found


def test_each_event_is_read_once_however_many_calls_there_are():
    log = Transcript()
    events = log._events = CountingEvents()

    async def sample():
        init_transcript(log)
        for _ in range(100):
            async with span("bash", type="tool"):
                assert (in_tool_call(), in_scorer(), is_trusted([])) == (True, False, False)
        async with span("judge", type="scorer"):
            assert (in_tool_call(), in_scorer(), is_trusted([])) == (False, True, True)
            async with span("bash", type="tool"):
                assert (in_tool_call(), in_scorer(), is_trusted([])) == (True, True, False)

    anyio.run(sample)
    assert 200 < events.read <= len(events)
