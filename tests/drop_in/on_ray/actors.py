"""Finding and killing actors."""

import os
import signal

import psutil
import ray

from support.waiting import wait_until


def actor(name="TransferQueueController"):
    return ray.get_actor(name, namespace="transfer_queue")


def actor_names():
    return sorted(named["name"] for named in ray.util.list_named_actors(all_namespaces=True))


def kill_process_of(handle):
    pid = ray.get(handle.__ray_call__.remote(lambda _: os.getpid()))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(pid))
