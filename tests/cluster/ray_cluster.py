"""A Ray cluster on the hosts of a private network. Its nodes know each other by their IPv6 addresses."""

import json
import logging
import os
import secrets
import subprocess
import sys
from pathlib import Path

from cluster.agent import Agent
from cluster.network import Switch
from support.waiting import PATIENCE

_PORT = 6379
# No option stops the dashboard's process, which holds the usage reporter.
_RAY = """
import ray._private.services, ray.scripts.scripts
from support.ray_agents import with_chosen_ports
ray._private.services.start_raylet = with_chosen_ports(ray._private.services.start_raylet)
ray._private.services.start_api_server = lambda *args, **kwargs: ("", None)
ray.scripts.scripts.main()
"""
# Ray would otherwise end a node that is cut off for as long as the tests need.
_PATIENT_HEALTH_CHECKS = {"health_check_failure_threshold": 1000}


class RayCluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._switch = Switch()
        self._agents = []
        self._address = None
        foreign = ("RAY_", "TQ_", "HEADRACE_", "PYTEST_")
        search_path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(foreign)},
            **dict.fromkeys(("RAY_TMPDIR", "TMPDIR", "XDG_CONFIG_HOME"), folder),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, search_path)),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            # At Ray's usual low priority, workers starve on a busy machine.
            "RAY_worker_niceness": "0",
            "RAY_raylet_start_wait_time_s": str(2 * PATIENCE),
        }

    def add_node(self, node_type="", wrapper=(), **resources):
        """The first is the head. Nodes that started together would race for the names of their sockets."""
        host = self._switch.add_host()
        started = self._start_ray(host, resources, node_type, wrapper)
        assert started.returncode == 0, started.stdout
        return host

    def add_drivers(self, *hosts):
        """An agent on each host, as a Ray job of its own."""
        agents = [Agent(host, self._environment) for host in hosts]
        self._agents += agents
        for agent in agents:

            def join(_, address=self._address, ip=agent.host.ipv6):
                import ray

                ray.init(address, _node_ip_address=ip, logging_level=logging.WARNING)

            agent.begin(join)
        for agent in agents:
            agent.finish()
        return agents

    def close(self):
        self._switch.close()
        for agent in self._agents:
            agent.close()

    def _start_ray(self, host, resources, node_type, wrapper):
        options = [f"--node-ip-address={host.ipv6}", f"--resources={json.dumps(resources)}", "--num-cpus=1"]
        options += [f"--object-store-memory={80 << 20}", "--disable-usage-stats"]
        # It would poll the log of every actor that has ever run, which costs an eighth of the tests' time.
        options += ["--include-log-monitor=false"]
        if self._address is None:
            self._address = f"[{host.ipv6}]:{_PORT}"
            options += ["--head", f"--port={_PORT}", "--include-dashboard=false"]
            options += [f"--system-config={json.dumps(_PATIENT_HEALTH_CHECKS)}"]
        else:
            options += [f"--address={self._address}"]
        prefix = [*host.enter, *wrapper, "env", f"RAY_NODE_TYPE_NAME={node_type}"]
        command = [*prefix, sys.executable, "-c", _RAY, "start", *options]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, env=self._environment, text=True, timeout=4 * PATIENCE, **pipes)
