"""Made the file beside it, which stands for what version 2 adds to checkpoints. It must never be made again."""

from pathlib import Path

import torch

import headrace
from headrace._native import PUBLIC_PARTITION, Rows

FILE = Path(__file__).with_name("pipelines.headrace")
IMAGE = torch.arange(600, dtype=torch.int16).view(2, 300)
# Long enough to be shared.
TURNS = [b"first turn, " * 50, b"second turn, " * 50]
PUBLIC = {"linked": b"kept for its link", "unlinked": b"once linked", "unused": b"never linked"}
BYTES = {
    "prompts": IMAGE.nbytes + len(b"".join(TURNS) + b"end"),
    "train": 2 * IMAGE.nbytes + len(b"".join(TURNS) + b"end" + PUBLIC["linked"]) + 3 * 8,
    PUBLIC_PARTITION: len(b"".join(PUBLIC.values())),
}


def tether(client, key, public_key):
    source = PUBLIC_PARTITION, Rows.by_key([public_key]), ["prompt"]
    client._native.link("train", Rows.by_key([key]), source, is_tethered=True).wait()


def begin(client):
    prompts, train = client.partition("prompts"), client.partition("train")
    prompts.put({"image": [IMAGE, -IMAGE], "dropped": [b"a", b"b"]}, ["kept", "cleared"])
    train.set_limit(rows=8, size="1MiB")
    train.link(["linked", "orphan"], ["image"], to=["kept", "cleared"], partition=prompts)
    train.append({"text": [TURNS[0]] * 2}, ["growing", "finished"])
    train.append({"ids": [torch.tensor([[1, 2]], dtype=torch.int32)], "empty": [""]}, ["growing"])
    client.partition(PUBLIC_PARTITION).put({"prompt": list(PUBLIC.values())}, list(PUBLIC))
    tether(client, "tethered", "unlinked")


def finish(client):
    prompts, train = client.partition("prompts"), client.partition("train")
    train.link(["twin"], ["image"], to="linked")
    train.append({"text": [TURNS[1]] * 2}, ["growing", "finished"])
    train.append({"text": [b"end"]}, ["finished"], finish=True)
    train.append({"ids": [torch.tensor([[3, 4], [5, 6]], dtype=torch.int32)]}, ["growing"])
    prompts.link(["copy"], ["text"], to="finished", partition=train)
    prompts.clear(["cleared"])
    prompts.clear(["kept"], fields=["dropped"])
    tether(client, "tethered", "linked")


def main():
    with headrace.serve("16MiB") as server, headrace.connect(server.address) as client:
        begin(client)
        finish(client)
        client.save_checkpoint(FILE)


if __name__ == "__main__":
    main()
