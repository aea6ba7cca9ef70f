"""A FUSE file system that stalls. It runs in a mount namespace of its own, so it ends with its process.

Every name is a file of 1 MiB of sevens. Until a line comes on stdin, reads and writes of `stuck` get no answer, and
nor do the look-up of `hidden` and the listing of the folder. Those of `slow` take 50 ms each. It says when it
holds a request, and when it answers a read of `stuck`.
"""

import ctypes
import errno
import os
import select
import stat
import struct
import sys
import time

SIZE = 1 << 20
LOOKUP, FORGET, GETATTR, OPEN, READ, WRITE, RELEASE, INIT, OPENDIR = 1, 2, 3, 14, 15, 16, 18, 26, 27
INTERRUPT, BATCH_FORGET = 36, 42
HEADER = struct.Struct("IIQQ16x")
ROOT = 1


class Disk:
    def __init__(self, device):
        self.device = device
        self.names = {ROOT: b""}
        self.contents = {}
        self.held = []
        self.is_stalling = True

    def serve(self):
        while True:
            if self.device in select.select([self.device, sys.stdin], [], [])[0]:
                self.receive(os.read(self.device, 2 * SIZE))
            elif os.read(sys.stdin.fileno(), 1):
                self.is_stalling = False
                while self.held:
                    self.receive(self.held.pop(0))
            else:
                return

    def receive(self, request):
        (_, operation, number, node), body = HEADER.unpack_from(request), request[HEADER.size :]
        name = self.names.get(node) if operation in (READ, WRITE) else None
        if self.is_stalling and (
            name == b"stuck" or operation == OPENDIR or (operation, body) == (LOOKUP, b"hidden\0")
        ):
            self.held.append(request)
            print(repr("held"), flush=True)
        elif operation not in (FORGET, INTERRUPT, BATCH_FORGET):
            if (operation, name) == (READ, b"stuck"):
                print(repr("read"), flush=True)
            time.sleep(0.05 * (name == b"slow"))
            reply = self.answer(operation, node, body)
            code, reply = (-errno.ENOSYS, b"") if reply is None else (0, reply)
            os.write(self.device, struct.pack("IiQ", 16 + len(reply), code, number) + reply)

    def answer(self, operation, node, body):
        if operation == INIT:
            return struct.pack("IIIIHHI40x", 7, 31, 0, 0, 16, 12, 1 << 16)
        if operation == LOOKUP:
            name = body.rstrip(b"\0")
            node = next((it for it in self.names if self.names[it] == name), len(self.names) + 1)
            self.names[node] = name
            self.contents.setdefault(node, bytearray(b"\7" * SIZE))
            return struct.pack("Q32x", node) + attributes(node)
        if operation == GETATTR:
            return bytes(16) + attributes(node)
        if operation in (READ, WRITE):
            offset, length = struct.unpack_from("8xQI", body)
            if operation == READ:
                return self.contents[node][offset : offset + length]
            self.contents[node][offset : offset + length] = body[-length:]
            return struct.pack("I4x", length)
        return {OPEN: bytes(16), RELEASE: b""}.get(operation)


def attributes(node):
    kind = stat.S_IFDIR if node == ROOT else stat.S_IFREG
    return struct.pack("QQ44xII20x", node, SIZE, kind | 0o700, 1)


if __name__ == "__main__":
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    assert ctypes.CDLL(None).mount(b"stalling", os.fsencode(sys.argv[1]), b"fuse", 0, options.encode()) == 0
    print("mounted", flush=True)
    Disk(device).serve()
