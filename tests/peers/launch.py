"""Runs a script, or `pytest`, with no Ray dashboard: `launch.py SCRIPT|pytest [ARGUMENT...]`."""

import runpy
import sys
from pathlib import Path

import ray._private.node
import ray._private.services


def main() -> None:
    # No variable turns the dashboard off, and `include_dashboard=False` still starts its process, which holds the
    # usage reporter and its probes of cloud metadata addresses.
    ray._private.services.start_api_server = lambda *args, **kwargs: ("", None)
    # Each costs seconds of processor time in each of the suites' many clusters, which neither scale nor read logs.
    ray._private.node.Node.start_log_monitor = ray._private.node.Node.start_monitor = lambda _: None
    agents = runpy.run_path(str(Path(__file__).parents[1] / "support" / "ray_agents.py"))
    ray._private.services.start_raylet = agents["with_chosen_ports"](ray._private.services.start_raylet)
    del sys.argv[0]
    if sys.argv[0] == "pytest":
        del sys.path[0]
        runpy.run_module("pytest", run_name="__main__")
    else:
        sys.path[0] = str(Path(sys.argv[0]).parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
