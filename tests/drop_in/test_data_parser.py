import os

import pytest
import torch

import transfer_queue as tq
from support.batches import batch, objects
from support.tensors import jagged


def test_it_runs_in_the_putting_process_on_tensors_and_lists(client):
    seen = []

    def parse(columns):
        seen.append((os.getpid(), {field: type(column) for field, column in columns.items()}))
        return {**columns, "size": [torch.ones(int(text)) for text in columns["size"]]}

    data = batch(dense=torch.ones(2, 3), nested=jagged([torch.ones(1), torch.ones(2)]), size=objects("2", "3"))
    meta = client.put(data, partition_id="train", data_parser=parse)
    assert seen == [(os.getpid(), {"dense": torch.Tensor, "nested": list, "size": list})]
    assert meta.field_schema["size"]["is_non_tensor"]
    assert [len(row) for row in client.get_data(meta)["size"].unbind()] == [2, 3]


def test_working_in_place_leaves_the_callers_data_alone(client):
    source = torch.tensor(1)
    tq.kv_put("a", "train", {"x": source}, data_parser=lambda columns: {"x": columns["x"].add_(1)})
    assert (source.item(), tq.kv_batch_get("a", "train")["x"].tolist()) == (1, [2])


@pytest.mark.parametrize(
    ("parser", "cause"),
    [
        (lambda columns: 1 / 0, "ZeroDivisionError"),
        (lambda columns: None, "must return a dict"),
        (lambda columns: {**columns, "more": [1, 2]}, "must return a dict"),
        (lambda columns: {"x": columns["x"][:1]}, "1 rows of field 'x'"),
    ],
)
def test_a_parser_that_fails_changes_nothing(client, parser, cause):
    with pytest.raises(RuntimeError, match=cause):
        tq.kv_batch_put(["a", "b"], "train", batch(x=[1, 2]), data_parser=parser)
    assert tq.kv_list() == {}
