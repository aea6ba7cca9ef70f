"""Hosts in network namespaces, on one switch, with no route out.

The namespaces are held by processes and leave no file behind. All processes of all hosts are in one PID namespace,
so they end with its first process, which ends when the test run does.
"""

import os
import shutil
import subprocess

import psutil

from support.waiting import PATIENCE

# It says when it runs, and ends when its input does.
_HOLDER = ["sh", "-c", "echo; exec cat"]
_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
_IP = shutil.which("ip", path=_PATH)
_TC = shutil.which("tc", path=_PATH)
_NAMESPACES = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def _privilege():
    """The options with which `unshare` gives this user a network, or else `None`."""
    probe = f"{_IP} link add name one type veth peer name two && {_IP} link add name switch type bridge"
    probe += f" && {_IP} address add fd00::1/64 dev one"
    for options in ([], ["--user", "--map-root-user"]):
        if subprocess.run(["unshare", *options, *_NAMESPACES, "sh", "-c", probe], capture_output=True).returncode == 0:
            return options
    return None


def why_impossible():
    if missing := [tool for tool in ("ip", "unshare", "nsenter") if not shutil.which(tool, path=_PATH)]:
        return f"{' and '.join(missing)} not installed"
    if _privilege() is None:
        return "this user cannot make network namespaces with veth, a bridge and IPv6"
    return None


class _Namespace:
    def __init__(self, command, is_in_user_namespace):
        self._holder = subprocess.Popen([*command, *_HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "the namespace could not be made"
        [inner] = psutil.Process(self._holder.pid).children()
        user = ["--user", "--preserve-credentials"] if is_in_user_namespace else []
        self._inner = inner
        # What to put before a command that is to run in it.
        self.enter = ["nsenter", f"--target={inner.pid}", *user, "--net", "--pid", "--mount"]

    def ip(self, *commands):
        subprocess.run([*self.enter, _IP, "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def shape(self, device, megabits):
        """Limits what the device sends in a second."""
        limits = f"tbf rate {megabits}mbit burst 256kb latency 50ms"
        subprocess.run([*self.enter, _TC, "qdisc", "replace", "dev", device, "root", *limits.split()], check=True)

    def close(self):
        self._holder.communicate(timeout=PATIENCE)


class Host(_Namespace):
    def __init__(self, switch, number):
        super().__init__([*switch.enter, "unshare", "--net"], switch.is_in_user_namespace)
        self.ipv4, self.ipv6 = f"192.0.2.{number}", f"2001:db8::{number}"
        self._switch, self._port = switch, f"port{number}"
        self.ip(
            "link set dev lo up",
            f"link add name eth0 type veth peer name {self._port} netns 1",
            f"address add {self.ipv4}/24 dev eth0",
            f"address add {self.ipv6}/64 dev eth0 nodad",
            "link set dev eth0 up",
        )
        self.plug_in()

    def plug_in(self):
        self._switch.ip(f"link set dev {self._port} master switch up")

    def limit_link(self, megabits):
        self.shape("eth0", megabits)
        self._switch.shape(self._port, megabits)

    def traffic(self):
        """The bytes that its link has received, and sent."""
        with open(f"/proc/{self._inner.pid}/net/dev") as table:
            [counts] = [line.split(":")[1].split() for line in table if line.split(":")[0].strip() == "eth0"]
        return int(counts[0]), int(counts[8])

    def cut_off(self):
        """Its cable stays live, so its packets vanish and nobody is told."""
        self._switch.ip(f"link set dev {self._port} nomaster")


class Switch(_Namespace):
    def __init__(self):
        privilege = _privilege()
        self.is_in_user_namespace = bool(privilege)
        super().__init__(["unshare", *privilege, *_NAMESPACES], self.is_in_user_namespace)
        self._hosts = []
        self.ip("link add name switch type bridge mcast_snooping 0", "link set dev switch up")

    def add_host(self):
        self._hosts.append(Host(self, len(self._hosts) + 1))
        return self._hosts[-1]

    def close(self):
        super().close()
        for host in self._hosts:
            host.close()
