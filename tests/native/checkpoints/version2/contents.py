"""What `make` has stored, in a checkpoint or a data folder."""

import pytest
import torch

import headrace
from headrace._native import PUBLIC_PARTITION, Rows
from native.checkpoints.version2.make import IMAGE, PUBLIC, TURNS
from support.equality import assert_identical


def rows(columns):
    return {field: list(column) for field, column in columns.items()}


def assert_pipelines(client):
    """It also removes all of it, sources first."""
    prompts, train, public = map(client.partition, ["prompts", "train", PUBLIC_PARTITION])
    assert_identical(rows(prompts.get(["kept"])), {"image": [IMAGE]})
    assert (list(prompts.list()), prompts.get(["copy"])) == (["kept", "copy"], {"text": [b"".join(TURNS) + b"end"]})
    prompts.remove()
    assert_identical(rows(train.get(["linked", "orphan", "twin"])), {"image": [IMAGE, -IMAGE, IMAGE]})

    assert train.get(["growing"]) == {}
    with pytest.raises(headrace.InvalidInputError, match="is finished"):
        train.append({"text": [b"more"]}, ["finished"])
    ids = torch.arange(1, 9, dtype=torch.int32).view(4, 2)
    train.append({"empty": ["é"], "ids": [ids[3:]], "text": [b"more"]}, ["growing"], finish=True)
    assert_identical(rows(train.get(["growing"])), {"empty": ["é"], "ids": [ids], "text": [b"".join(TURNS) + b"more"]})
    assert train.get(["finished"]) == {"text": [b"".join(TURNS) + b"end"]}

    with pytest.raises(headrace.StoreFullError, match=r"has 6 of 8 rows and .* of 1\.0 MiB"):
        train.put(keys=["a", "b", "c"], timeout=0)

    assert train.get(["tethered"]) == {"prompt": [PUBLIC["linked"]]}
    with pytest.raises(headrace.InvalidInputError, match="while it is linked"):
        public.clear(["linked"])
    assert client._native.clear_untethered(Rows.by_key([])).wait() == ["unlinked"]
    train.remove()
    assert client._native.clear_untethered(Rows.by_key([])).wait() == ["linked"]
    assert public.get(public.list()) == {"prompt": [PUBLIC["unused"]]}
    public.remove()
