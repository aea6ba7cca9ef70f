"""Made the file beside it with the first release, which it stands for. It must never be made again."""

import pickle
from pathlib import Path

import torch

import headrace
import transfer_queue as tq
from transfer_queue.metadata import FieldMeta, SampleMeta
from transfer_queue.utils.enum_utils import Role
from transfer_queue.utils.serial_utils import MsgpackDecoder, MsgpackEncoder
from transfer_queue.utils.utils import ProductionStatus
from transfer_queue.utils.zmq_utils import ZMQMessage, ZMQRequestType, ZMQServerInfo

FILE = Path(__file__).with_name("objects.pickle")


def legacy_batch():
    fields = {"x": FieldMeta("x", torch.int64, (2,), ProductionStatus.READY_FOR_CONSUME)}
    return tq.BatchMeta([SampleMeta("train", 3, fields)], {"step": 7})


def server_info():
    return ZMQServerInfo(Role.CONTROLLER, "controller", "127.0.0.1", {"request_handle_socket": 20000})


def message():
    return ZMQMessage(ZMQRequestType.GET_META, "sender", None, {"n": 1}, "request", 0.5)


def used_samplers():
    """Each has a batch for rank 0. The balanced one has promised another to rank 1."""
    samplers = [tq.GRPOGroupNSampler(2), tq.RankAwareSampler(), tq.SeqlenBalancedSampler(2, 2)]
    for sampler in samplers:
        sample(sampler, range(4), rank=0, batch_index=0)
    return samplers


def sample(sampler, ready, *, rank, batch_index):
    return sampler(list(ready), 2, dp_rank=rank, batch_index=batch_index, task_name="update", partition_id="train")[0]


def snapshot():
    from transfer_queue._snapshot import take_snapshot

    with headrace.serve("64MiB") as server, headrace.connect(server.address) as client:
        client.partition("train").put(keys=["a"], tags=[{"n": 1}])
        return take_snapshot(headrace._native.Sampling(client._native), "train")


def main():
    objects = {
        "legacy_batch": legacy_batch(),
        "samples": tq.BatchMeta([4, 5], ["train"] * 2).samples,
        "server_info": server_info(),
        "message": message(),
        "coders": (MsgpackEncoder(), MsgpackDecoder()),
        "samplers": used_samplers(),
        "snapshot": snapshot(),
        "functions": [tq.kv_put, tq.async_kv_put, tq.TransferQueueClient.put, tq.TransferQueueClient.async_put],
    }
    FILE.write_bytes(pickle.dumps(objects))


if __name__ == "__main__":
    main()
