"""Takes system calls away from a process, as a container's profile does."""

import ctypes
import platform
import struct

_NUMBERS = {
    "x86_64": {"flock": 73, "splice": 275, "vmsplice": 278, "io_uring_setup": 425, "io_uring_enter": 426},
    "aarch64": {"flock": 32, "splice": 76, "vmsplice": 75, "io_uring_setup": 425, "io_uring_enter": 426},
}


def disable_call(name, errno):
    """From now on it does nothing, and gives this error or none, in this thread and in those that it starts."""
    load_number, jump_if_equal, verdict, fail, allow = 0x20, 0x15, 0x06, 0x0005_0000, 0x7FFF_0000
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, _NUMBERS[platform.machine()][name])]
    steps += [(verdict, 0, 0, fail | errno), (verdict, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, filter_mode, zero = 38, 22, ctypes.c_long(2), ctypes.c_long(0)
    prctl = ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, ctypes.c_long(1), zero, zero, zero) == 0
    assert prctl(set_seccomp, filter_mode, struct.pack("HP", len(steps), ctypes.addressof(code)), zero, zero) == 0


def disable_locks(errno=0):
    disable_call("flock", errno)
