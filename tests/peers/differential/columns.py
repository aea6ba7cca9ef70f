"""Random columns and tags. A field's name decides its kind."""

import numpy
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict


def _tensor(random, dtype, *shape):
    values = [random.randrange(100) for _ in range(torch.Size(shape).numel())]
    return torch.tensor(values).to(dtype).view(shape)


def _object(random):
    number = random.randrange(100)
    plain = [None, True, number, 2**70 + number, number / 4, b"\0bytes", [number, "a"], {number: {"deep": [None]}}]
    return random.choice([*plain, numpy.arange(number % 4), {"inner": _tensor(random, torch.int16, 2)}])


ROW_MAKERS = {
    "scalar": lambda random: _tensor(random, torch.float32),
    "single": lambda random: _tensor(random, torch.bool, 1),
    "dense": lambda random: _tensor(random, torch.bfloat16, 3),
    "image": lambda random: _tensor(random, torch.uint8, 2, 3),
    "tokens": lambda random: _tensor(random, torch.int64, random.randrange(4)),
    "positions": lambda random: _tensor(random, torch.int32, 2, random.randint(1, 3)),
    "patches": lambda random: _tensor(random, torch.float16, random.randint(1, 2), random.randint(1, 2)),
    "text": lambda random: random.choice(["", "a", "päivää"]),
    "object": _object,
    "optional": lambda random: random.choice([None, _tensor(random, torch.int8, 2), _tensor(random, torch.int8, 1, 2)]),
}
FIELDS = list(ROW_MAKERS)


def make_column(random, field, size):
    rows = [ROW_MAKERS[field](random) for _ in range(size)]
    if field in ("text", "object", "optional"):
        return NonTensorStack(*map(NonTensorData, rows))
    if all(row.shape == rows[0].shape for row in rows):
        return torch.stack(rows)
    layout = random.choice([torch.jagged, torch.strided]) if field == "tokens" else torch.strided
    return torch.nested.as_nested_tensor(rows, layout=layout)


def make_batch(random, fields, size):
    return TensorDict({field: make_column(random, field, size) for field in fields}, batch_size=[size])


def make_tag(random):
    values = [None, False, 7, -0.5, "done", b"raw", [1, [2]], {"a": 1}, {"b": 2}, (1, 2), {3}, numpy.float32(1.5)]
    return {name: random.choice(values) for name in random.sample(["status", "step", "score"], random.randrange(3))}
