import pickle

import numpy
import pytest
import torch
from tensordict import NonTensorStack, TensorDict

from transfer_queue._legacy.metadata import LegacyBatchMeta, as_legacy
from transfer_queue.metadata import BatchMeta, FieldMeta, SampleMeta
from transfer_queue.utils.serial_utils import MsgpackDecoder, MsgpackEncoder
from transfer_queue.utils.utils import ProductionStatus
from transfer_queue.utils.zmq_utils import ZMQMessage, ZMQRequestType


def sample(index, field="ids"):
    return SampleMeta("p", index, {field: FieldMeta(field, torch.int64, (2,))})


def issued(*indexes):
    size = len(indexes)
    meta = BatchMeta(indexes, ["p"] * size, custom_meta=[{"row": index} for index in indexes])
    meta._origins = [b"%d" % index for index in indexes]
    return as_legacy(meta.add_fields(TensorDict({"ids": torch.ones(size, 2)}, size)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: BatchMeta(samples=[sample(3)], extra_info={}),
        lambda: BatchMeta([sample(3)]),
        lambda: BatchMeta([sample(3)], {}),
        lambda: BatchMeta.from_samples(sample(3)),
        lambda: BatchMeta.concat([BatchMeta.empty(), BatchMeta([sample(3)])]),
    ],
)
def test_each_old_way_to_build_a_batch_gives_the_old_rules(build):
    assert build() == LegacyBatchMeta([sample(3)])


def test_indexes_without_partitions_are_refused():
    with pytest.raises(TypeError, match="without partition_ids"):
        BatchMeta([0, 1])


@pytest.mark.parametrize(
    ("derive", "rows"),
    [
        (lambda meta: pickle.loads(pickle.dumps(meta)), [0, 1, 2]),
        (lambda meta: meta.copy(), [0, 1, 2]),
        (lambda meta: meta[2], [2]),
        (lambda meta: meta.select_fields(["ids"]), [0, 1, 2]),
        (lambda meta: BatchMeta.concat(meta.chunk(2)[::-1]), [2, 0, 1]),
        (lambda meta: BatchMeta(samples=meta.copy().samples[1:]), [1, 2]),
        (lambda meta: meta.union(meta[::-1]), [0, 1, 2]),
    ],
)
def test_origins_and_tags_follow_their_rows(derive, rows):
    source = issued(0, 1, 2)
    derived, expected = derive(source), issued(*rows)
    assert (derived, derived._origins, derived.custom_meta) == (expected, expected._origins, expected.custom_meta)
    assert [row.batch_index for row in derived.samples] == list(range(len(rows)))

    derived.add_fields(TensorDict({"reward": torch.ones(len(rows))}, len(rows)))
    derived.update_custom_meta([{"row": None}] * len(rows))
    assert (source, source.custom_meta) == (issued(0, 1, 2), issued(0, 1, 2).custom_meta)
    assert [row.batch_index for row in source.samples] == [0, 1, 2]


def test_conversion_keeps_the_shape_and_status_of_each_row():
    field = {"dtype": torch.int8, "shape": None, "is_nested": True, "per_sample_shapes": [[1], [4]]}
    legacy = as_legacy(BatchMeta([5, 6], ["p", "q"], {"ids": field}, [1, 0], {"step": 3}))
    assert legacy.samples == [
        SampleMeta("p", 5, {"ids": FieldMeta("ids", torch.int8, (1,), ProductionStatus.READY_FOR_CONSUME)}),
        SampleMeta("q", 6, {"ids": FieldMeta("ids", torch.int8, (4,), ProductionStatus.NOT_PRODUCED)}),
    ]
    assert (legacy.get_shapes("ids"), list(legacy.production_status)) == ([(1,), (4,)], [1, 0])
    assert (legacy.extra_info, legacy.is_ready) == ({"step": 3}, False)


def test_added_fields_are_ready_while_the_others_keep_their_status():
    shared = {"ids": FieldMeta("ids", None, None)}
    meta = BatchMeta([SampleMeta("p", index, shared) for index in (0, 1)])
    meta.add_fields(TensorDict({"reward": torch.ones(2), "text": NonTensorStack("a", "b")}, 2))
    fields = meta.samples[1].fields
    assert {name: (field.is_ready, field.shape) for name, field in fields.items()} == {
        "ids": (False, None),
        "reward": (True, ()),
        "text": (True, ()),
    }
    assert list(shared) == ["ids"]


def test_a_union_matches_rows_by_index():
    united = BatchMeta([sample(1), sample(2)]).union(BatchMeta([sample(2, "reward"), sample(1, "reward")]))
    assert (united.global_indexes, united.field_names) == ([1, 2], ["ids", "reward"])
    with pytest.raises(ValueError, match="Global indexes do not match"):
        united.union(BatchMeta([sample(2), sample(3)]))


def test_tensors_that_cannot_be_joined_stay_a_list():
    parts = [BatchMeta([sample(width)], {"logits": torch.ones(1, width)}) for width in (2, 3)]
    assert [part.shape for part in BatchMeta.concat(parts).extra_info["logits"]] == [(1, 2), (1, 3)]


def test_a_message_is_encoded_and_decoded_without_copying_its_tensors():
    rows = [torch.ones(1), torch.ones(3)]
    body = {
        "dense": torch.ones(4, dtype=torch.bfloat16),
        "jagged": torch.nested.as_nested_tensor(rows, layout=torch.jagged),
        "strided": torch.nested.as_nested_tensor(rows, layout=torch.strided),
        "array": numpy.ones(4),
    }
    sent = ZMQMessage.create(ZMQRequestType.PUT_DATA, "sender", body)
    received = ZMQMessage.deserialize(sent.serialize())
    assert (received.request_id, received.timestamp, received.receiver_id) == (sent.request_id, sent.timestamp, None)
    assert received.body["dense"].data_ptr() == body["dense"].data_ptr()
    for name in ("jagged", "strided"):
        assert received.body[name].values().data_ptr() == body[name].values().data_ptr()
    assert numpy.shares_memory(received.body["array"], body["array"])


def test_read_only_frames_are_never_written_to():
    frames = [bytes(frame) for frame in MsgpackEncoder().encode(torch.zeros(3))]
    assert MsgpackDecoder(torch.Tensor).decode(frames).add_(1).tolist() == [1, 1, 1]
    assert frames[1] == bytes(12)


@pytest.mark.parametrize(("frames", "fragment"), [([], "no buffers"), (MsgpackEncoder().encode(1), "not a ZMQMessage")])
def test_frames_that_hold_no_message_are_refused(frames, fragment):
    with pytest.raises(ValueError, match=fragment):
        ZMQMessage.deserialize(frames)
