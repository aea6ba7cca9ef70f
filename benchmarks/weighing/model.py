"""1 GiB of bfloat16, in the shapes of Qwen2.5-0.5B with three more layers."""

import math
from collections.abc import Iterator

import torch

_HIDDEN, _INNER, _KEYS = 896, 4864, 128
_LAYER = {
    "q_proj.weight": (_HIDDEN, _HIDDEN),
    "q_proj.bias": (_HIDDEN,),
    "k_proj.weight": (_KEYS, _HIDDEN),
    "k_proj.bias": (_KEYS,),
    "v_proj.weight": (_KEYS, _HIDDEN),
    "v_proj.bias": (_KEYS,),
    "o_proj.weight": (_HIDDEN, _HIDDEN),
    "gate_proj.weight": (_INNER, _HIDDEN),
    "up_proj.weight": (_INNER, _HIDDEN),
    "down_proj.weight": (_HIDDEN, _INNER),
    "input_layernorm.weight": (_HIDDEN,),
    "post_attention_layernorm.weight": (_HIDDEN,),
}
SHAPES = {
    "embed_tokens.weight": (151_936, _HIDDEN),
    **{f"layers.{layer}.{name}": shape for layer in range(27) for name, shape in _LAYER.items()},
    "norm.weight": (_HIDDEN,),
}
BYTES = 2 * sum(map(math.prod, SHAPES.values()))

Model = dict[str, torch.Tensor]


def generate() -> Iterator[tuple[str, torch.Tensor]]:
    for name, shape in SHAPES.items():
        yield name, torch.zeros(shape, dtype=torch.bfloat16)


def stamp(model: Model, version: int) -> None:
    for index, tensor in enumerate(model.values()):
        tensor.view(torch.int16).fill_(index + version)


def check_stamp(model: Model, version: int) -> None:
    for index, tensor in enumerate(model.values()):
        assert [*map(int, tensor.view(torch.int16).aminmax())] == [index + version] * 2
