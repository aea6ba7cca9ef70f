"""A deployment without Ray: a unit and an agent on each of some hosts. The first host has the controller too."""

import os
from pathlib import Path

import psutil

import headrace
from cluster.agent import Agent
from cluster.network import Switch
from support.processes import Processes
from support.restarting import launch, until_serving


class Hosts:
    def __init__(self, count):
        self._switch, self._processes = Switch(), Processes()
        folders = [Path(__file__).parents[1], Path(headrace.__file__).parents[1], os.environ.get("PYTHONPATH")]
        search_path = os.pathsep.join(str(folder) for folder in folders if folder)
        environment = {**os.environ, "PYTHONPATH": search_path, "OMP_NUM_THREADS": "1"}
        self.agents = [Agent(self._switch.add_host(), environment) for _ in range(count)]
        self.units = {}

    def start(self, memories, *options):
        """A host whose entry is `None` gets no unit. Each agent gets a `client`."""
        first = self.agents[0].host
        self._controller = self._serve(first, "--controller-only", *options)
        address = self.address = self._controller.address
        for index, memory in enumerate(memories):
            if memory:
                self.start_unit(index, memory)
        self.on_each(lambda it: vars(it).update(client=headrace.connect(address)))

    def start_unit(self, index, memory, *options):
        self.units[index] = self._serve(self.agents[index].host, "--join", self.address, "--memory", memory, *options)

    def stop(self):
        self.on_each(lambda it: it.client.close())
        for server in [*self.units.values(), self._controller]:
            self.kill(server)
        self.units = {}

    def kill(self, server):
        if server.poll() is None:
            server.inner.kill()
            server.wait()

    def on_each(self, function, agents=None):
        """At the same time."""
        for agent in agents or self.agents:
            agent.begin(function)
        return [agent.finish() for agent in agents or self.agents]

    def _serve(self, host, *options):
        server = until_serving(launch(self._processes, "--listen", f"{host.ipv4}:0", *options, prefix=host.enter))
        [server.inner] = psutil.Process(server.pid).children()
        return server

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._switch.close()
        self._processes.__exit__()
        for agent in self.agents:
            agent.close()
