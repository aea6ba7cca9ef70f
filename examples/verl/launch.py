"""verl's own `main_ppo`, with no Ray dashboard, until standard input is closed: `launch.py SETTING...`."""

import os
import runpy
import signal
import threading

import ray._private.services


def end_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    # With `include_dashboard=False` its process still starts, and probes for a cloud.
    ray._private.services.start_api_server = lambda *_, **__: ("", None)
    runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)
