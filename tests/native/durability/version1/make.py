"""Made the archive beside it, which stands for all data folders of format 1. It must never be made again.

Run from `tests/`, as `python -m native.durability.version1.make`.
"""

import os
import secrets
import tarfile
import tempfile
from pathlib import Path

import headrace
import transfer_queue as tq
from native.checkpoints.version1 import make as checkpoint
from support.processes import Processes

ARCHIVE = Path(__file__).with_name("folder.tar.xz")
# It takes two spans.
LONG = bytes(range(251)) * 1200
RECEIPT = slice(64, 128)


def serve(processes, folder):
    return processes.serve("--data-dir", folder, "--memory", "16MiB")


def fill_first(client):
    """What is inherited, and restated by a compaction."""
    checkpoint.fill(client).acknowledge()
    client.partition("long").put({"x": [LONG, LONG[::-1], b"old"]}, ["kept", "cleared", "rewritten"])
    client.partition("removed").put({"x": [1]})

    marked = client.partition("marked")
    marked.put({"x": list(range(5))}, list("abcde"), tags=[{"n": n} for n in range(5)])
    for step in ["step-1", "step-2", "step-3"]:
        marked.take("update", ["x"], 1, order_by="n", descending=True).acknowledge()
        marked.mark("update", step)

    feed = client.partition("feed")
    feed.put(keys=["seen", "gone", "retagged"])
    client.partition("notes").put({"x": [feed.changes().cursor]}, ["cursor"])
    feed.clear(["gone"])


def fill_through_sampler(address):
    os.environ |= {"HEADRACE_ADDRESS": address, "TQ_PRE_ALLOC_SAMPLE_NUM": "3"}
    tq.init({"controller": {"sampler": tq.SeqlenBalancedSampler(2, 2)}})
    checkpoint.fill_through_sampler()
    tq.kv_put("key", "handled", {"x": "by handle"})
    handle = tq.get_client().kv_retrieve_meta(["key"], "handled")
    tq.close()
    return handle


def fill_last(client, handle):
    """What is in entries after the compaction. Returns the batches that stay open."""
    client.partition("notes").put({"x": [handle]}, ["handle"])
    client.partition("long").clear(["cleared"])
    client.partition("long").put({"x": [b"new"]}, ["rewritten"])
    client.partition("removed").remove()
    client.partition("marked").take("update", ["x"], 1, order_by="n", descending=True).acknowledge()
    client.partition("feed").put(keys=["retagged", "added"], tags=[{"n": 1}, {}])

    shared = client.partition("shared")
    shared.put({"x": list(range(6))}, list("abcdef"))
    shared.take("ranks", ["x"], 2, rank=0, ranks=2).acknowledge()
    return shared.take("held", ["x"], 2)


def tear(journal, before):
    """As a power cut in the last write leaves it. `before` is the file as it was until then."""
    after = bytearray(journal.read_bytes())
    start, end = (int.from_bytes(content[RECEIPT][:8], "little") for content in (before, after))
    lost = (start // 512 + 2) * 512
    assert lost < end
    after[RECEIPT], after[lost:end] = before[RECEIPT], bytes(end - lost)
    journal.write_bytes(after)


def anonymous(member):
    """The file of a running controller names its host, and has no data."""
    if "running-" not in member.name:
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return member


def main():
    os.environ["HEADRACE_TOKEN"] = secrets.token_hex(32)
    with tempfile.TemporaryDirectory() as folder, Processes() as processes:
        server = serve(processes, folder)
        with headrace.connect(server.address) as client:
            fill_first(client)
        handle = fill_through_sampler(server.address)
        server.terminate()
        server.wait()
        # Each start adds a journal file, and too many of those cause a compaction.
        while Path(folder, "controller", "0000000001.journal").exists():
            with headrace.serve("16MiB", data_dir=folder) as server, headrace.connect(server.address) as client:
                client.partition("notes").list()

        server = serve(processes, folder)
        with headrace.connect(server.address) as client:
            _held = fill_last(client, handle)
            journal = max(Path(folder).glob("controller/*.journal"))
            before = journal.read_bytes()
            client.partition("torn").put({"x": [1]}, tags=[{"text": "x" * 2000}])
            server.crash()
        tear(journal, before)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(folder, "folder", filter=anonymous)


if __name__ == "__main__":
    main()
