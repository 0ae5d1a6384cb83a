"""Kills the server at seeded random moments, and compares what is left with a simple model."""

import random
import threading
import time

import numpy as np
import pytest
from remote import Graph, RefusedError

from .folders import join

NAMES = "abcd"


class Model:
    """Each tensor is filled with a number that no other has had."""

    def __init__(self, rng):
        self.rng, self.count = rng, 0
        # The number and whether it is durable, by name.
        self.tensors = {}

    def next_step(self):
        """A call, and the tensors that there are once it has succeeded."""
        names = self.rng.sample(NAMES, self.rng.randint(1, 2))
        others = dict(self.tensors)
        if self.rng.random() < 0.2:
            others.pop(names[0], None)
            return ("Release", {"names": names[:1]}), others
        graph, durable = Graph(), self.rng.random() < 0.7
        outputs = []
        for name in names:
            self.count += 1
            others[name] = self.count, durable
            size = 1 << self.rng.choice([0, 10, 18])
            outputs.append(graph.add("full", shape=[size], fill_value=self.count))
        options = {"store_as": names, "durable": durable}
        return ("Run", graph.request(outputs) | {"options": options}), others


def durable_part(tensors):
    return {name: x for name, x in tensors.items() if x[1]}


def read_all(remote):
    """Without those that say they have been lost."""
    found = {}
    for tensor in remote.call("GetSession").tensors:
        try:
            (number,) = np.unique(remote.download(tensor.name))
            found[tensor.name] = number, tensor.durable
        except RefusedError as error:
            assert not tensor.durable, error
            assert "was lost" in str(error) or "DAMAGED" in str(error)
    return found


def end(server, how, delays):
    time.sleep(delays[0])
    if how != "kill":
        server.process.terminate()
        time.sleep(delays[1])
    if how != "stop":
        server.kill()


@pytest.mark.parametrize("seed", range(3))
def test_a_kill_at_any_moment_leaves_a_state_that_the_model_allows(restartable, seed):
    rng = random.Random(seed)
    model, server = Model(rng), restartable()
    for _ in range(25):
        remote, how = join(server), rng.choice(["kill", "kill", "stop", "kill while it stops"])

        delays = rng.uniform(0, 0.06), rng.uniform(0, 0.006)
        (ending := threading.Thread(target=end, args=(server, how, delays))).start()
        try:
            while True:
                (method, fields), after = model.next_step()
                remote.call(method, **fields)
                model.tensors = after
        except RefusedError as error:
            assert str(error).startswith(("UNAVAILABLE", "DRAINING", "CANCELLED")), error
        ending.join()
        server.process.wait()
        remote.channel.close()

        server = restartable()
        before, found = model.tensors, read_all(join(server))
        if how == "stop":
            assert found == before
        else:
            # An ordinary store removes the files of what it replaces one by one.
            in_between = [
                {k: x for k, x in durable_part(before).items() if k != name}
                for name in NAMES
                if name in after and not after[name][1]
            ]
            assert durable_part(found) in [durable_part(before), durable_part(after), *in_between]
            assert all(x == before.get(name) for name, x in found.items() if not x[1])
        model.tensors = found
