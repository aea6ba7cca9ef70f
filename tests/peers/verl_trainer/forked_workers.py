"""Has Ray's workers forked from verl's driver, since most of a short job is a dozen processes importing torch.

verl imports this by `VERL_USE_EXTERNAL_MODULES`. Ray then runs it in the place of a worker's Python, as a proxy that
asks for the fork and lives as long as that does.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

PRELOADED = ["verl.trainer.ppo.v1", "transformers.models.gpt2.modeling_gpt2"]


def be_proxy(address, *arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.connect(address)
        socket.send_fds(link, [json.dumps([arguments, dict(os.environ)]).encode()], [0, 1, 2])
        link.recv(1)


def be_worker(link):
    request, descriptors, _, _ = socket.recv_fds(link, 1 << 20, 3)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    sys.argv, environment = json.loads(request)
    os.environ.clear()
    os.environ.update(environment)
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    threading.Thread(target=lambda: (link.recv(1), os._exit(1)), daemon=True).start()
    # What the example's plug-ins do depends on the worker's environment.
    importlib.reload(sys.modules["plugins"])
    runpy.run_path(sys.argv[0], run_name="__main__")


def serve(listener, driver):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1)
    while os.getppid() == driver:
        try:
            link, _ = listener.accept()
        except TimeoutError:
            continue
        with link:
            if os.fork() == 0:
                return be_worker(link)


def fork_before_ray_starts():
    import ray

    def init(runtime_env, start=ray.init, **options):
        ray.init = start
        for module in PRELOADED:
            importlib.import_module(module)
        gc.freeze()
        address, driver = os.path.join(os.environ["TMPDIR"], "forks"), os.getpid()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen()
            if os.fork() == 0:
                try:
                    serve(listener, driver)
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(0)
        services, tests = ray._private.services, Path(__file__).resolve().parents[2]
        agents = runpy.run_path(str(tests / "support" / "ray_agents.py"))
        services.start_raylet = agents["with_chosen_ports"](services.start_raylet)
        return start(
            runtime_env=runtime_env | {"py_executable": f"{sys.executable} -S {__file__} {address}"}, **options
        )

    ray.init = init


if __name__ == "__main__":
    be_proxy(*sys.argv[1:])
else:
    fork_before_ray_starts()
