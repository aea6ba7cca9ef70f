"""verl's own `main_ppo`, with no Ray dashboard: `launch.py SETTING...`."""

import runpy

import ray._private.services

if __name__ == "__main__":
    # With `include_dashboard=False` its process still starts, and probes for a cloud.
    ray._private.services.start_api_server = lambda *_, **__: ("", None)
    runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)
