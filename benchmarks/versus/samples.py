"""The batches that are moved, and a sum that has to touch all of their bytes."""

import random
from typing import Any

import torch
from tensordict import NonTensorStack, TensorDict

ROW_ELEMENTS = 8192
FIELD_COUNT = 9
GROUP_SIZE = 8
PROMPTS, IMAGE_SHAPE = 64, (3, 1024, 1024)
TRAJECTORIES, TURNS, TURN_TOKENS = 256, 50, 256
LARGE_VALUE_SHAPE = (65536, 1024)
TOKEN_FIELDS = ["input_ids", "position_ids", "responses", "response_mask", "rollout_log_probs"]


def dense(rows: int) -> TensorDict:
    """288 MiB for 1024 rows."""
    return _batch([torch.rand(rows, ROW_ELEMENTS) for _ in range(FIELD_COUNT)], rows)


def mixed(rows: int) -> TensorDict:
    """Equal numbers of dense, jagged and text fields."""
    columns: list[Any] = []
    for _ in range(FIELD_COUNT // 3):
        ragged = [torch.rand(1 + row * ROW_ELEMENTS // rows) for row in range(rows)]
        texts = [random.randbytes(2 * ROW_ELEMENTS).hex() for _ in range(rows)]
        columns += [torch.rand(rows, ROW_ELEMENTS), torch.nested.nested_tensor(ragged, layout=torch.jagged)]
        columns.append(NonTensorStack(*texts))
    return _batch(columns, rows)


def large_value(rows: int) -> TensorDict:
    """256 MiB for each row."""
    return _batch([torch.rand(rows, *LARGE_VALUE_SHAPE)], rows)


def rollouts_of_an_image() -> TensorDict:
    """A group, whose rows have the same image of 12 MiB."""
    image, responses = torch.rand(IMAGE_SHAPE), torch.randint(150_000, (GROUP_SIZE, 1024))
    return TensorDict({"image": image.expand(GROUP_SIZE, *IMAGE_SHAPE), "responses": responses}, batch_size=GROUP_SIZE)


def conversations() -> torch.Tensor:
    """The tokens of each turn of each trajectory."""
    return torch.randint(150_000, (TRAJECTORIES, TURNS, TURN_TOKENS))


def _batch(columns: list[Any], rows: int) -> TensorDict:
    return TensorDict({f"field{index}": column for index, column in enumerate(columns)}, batch_size=rows)


def trajectory(number: int) -> TensorDict:
    """One row with the fields that an agent loop of verl writes."""
    prompt_length, response_length = random.randint(64, 1024), random.randint(64, 4096)
    ids = torch.randint(150_000, (1, prompt_length + response_length))
    prompts, responses = ids.split([prompt_length, response_length], dim=1)
    tensors = [ids, torch.arange(ids.numel()).view(1, -1), responses, torch.ones_like(responses)]
    row = TensorDict(dict(zip(TOKEN_FIELDS, [*tensors, torch.rand(responses.shape)], strict=True)), batch_size=1)
    row["prompts"] = prompts
    row["uid"] = NonTensorStack(f"prompt{number // GROUP_SIZE}")
    row["raw_prompt"] = NonTensorStack([{"role": "user", "content": "?" * prompt_length}])
    row["extra_fields"] = NonTensorStack({"turns": 1, "reward": random.random()})
    return row


def tag(number: int) -> dict[str, Any]:
    return {"status": "finished", "seq_len": number, "global_steps": 7, "min_global_steps": 6}


def digest(batch: TensorDict, fields: list[str] | None = None) -> int:
    """Those of some batches add up, modulo 2^32, to that of all their rows. Of a text it takes only the length."""
    return sum(_digest_column(batch.get(field)) for field in fields or batch.keys()) % 2**32


def _digest_column(column: Any) -> int:
    if not isinstance(column, torch.Tensor):
        return sum(map(len, column.tolist()))
    elements = column.values() if column.is_nested else column
    return int(elements.view(torch.int32).sum(dtype=torch.int32))
