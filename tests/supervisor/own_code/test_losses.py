"""Which workers a script's cluster is still owed. Their pinned tasks wait for them."""

import asyncio
from types import SimpleNamespace

import pytest

from relight.supervisor.inside.losses import Losses


def roster(addresses):
    """The worker named a is at a1, and its successor at a2."""
    return {each: {"name": each[0], "nanny": None} for each in addresses.split()}


def recorded(history):
    """Each step is a roster, in which -a1 says that a1 has died and ~a1 that it was retired."""
    log = []

    async def events(topic):
        return list(enumerate(log, 1)) if topic == "all" else []

    async def signal_of(*_):
        return None

    async def replay():
        for step in history:
            left = [each for each in step.split() if each[0] in "-~"]
            removal = {"action": "remove-worker", "stimulus_id": "", "processing-tasks": []}
            log.extend(removal | {"worker": each[1:], "expected": each[0] == "~"} for each in left)
            await losses.record(roster(" ".join(set(step.split()) - set(left))))

    line = SimpleNamespace(scheduler=SimpleNamespace(events=events))
    work = SimpleNamespace(recovery=SimpleNamespace(stall_timeout=None))
    losses = Losses(line, SimpleNamespace(work=work, send=lambda _: None), {}, may_harm=True)
    losses._signal_of = signal_of
    asyncio.run(replay())
    return losses


@pytest.mark.parametrize(
    ("history", "present", "owed"),
    [
        (["a1 b1"], "a1 b1", set()),
        (["a1 b1", "-a1 b1"], "b1", {"a"}),
        (["a1 b1", "-a1 b1"], "a2 b1", set()),
        (["a1 b1", "-a1 a2 b1"], "b1", {"a"}),  # The roster is newer or older than the record.
        (["a1 b1", "~a1 b1"], "b1", set()),
        (["a1 b1", "-a1 a2 b1", "~a2 b1"], "b1", set()),
        (["a1 b1", "~a1 a2 b1", "-a2 -b1"], "", {"a", "b"}),
    ],
)
def test_a_worker_is_owed_unless_it_is_there_or_was_sent_away(history, present, owed):
    assert recorded(history).vacancies(roster(present)) == owed
