"""The language model, as both the training engine and the rollout server have it."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForCausalLM, DynamicCache, PreTrainedModel


def load_policy(path: str) -> PreTrainedModel:
    # It stays in eval mode: dropout would make the two disagree about log-probs.
    policy = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    policy.get_input_embeddings().requires_grad_(False)  # half of a small model's weights
    return policy


def trained_weights(policy: PreTrainedModel) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}


@torch.no_grad()
def load_weights(policy: PreTrainedModel, weights: dict[str, torch.Tensor]) -> None:
    for name, weight in trained_weights(policy).items():
        weight.copy_(weights[name])


def next_token_log_probs(policy: PreTrainedModel, hidden: torch.Tensor, temperature: float) -> torch.Tensor:
    return policy.get_output_embeddings()(hidden).div(temperature).log_softmax(dim=-1)


@torch.no_grad()
def sample(
    policy: PreTrainedModel, prompt: Sequence[int], count: int, length: int, temperature: float, seed: int
) -> list[tuple[list[int], list[float]]]:
    """`count` responses, each as its tokens and their log-probs. One ends early with the end-of-text token."""
    generator, cache = torch.Generator().manual_seed(seed), DynamicCache()
    pieces, chosen = [torch.tensor([prompt] * count)], []
    for _ in range(length):
        hidden = policy.base_model(pieces[-1], past_key_values=cache).last_hidden_state[:, -1]
        log_probs = next_token_log_probs(policy, hidden, temperature)
        pieces.append(torch.multinomial(log_probs.exp(), 1, generator=generator))
        chosen.append(log_probs.gather(-1, pieces[-1]))
    responses = []
    for tokens, log_probs in zip(torch.cat(pieces[1:], 1).tolist(), torch.cat(chosen, 1).tolist(), strict=True):
        end = tokens.index(policy.config.eos_token_id) + 1 if policy.config.eos_token_id in tokens else length
        responses.append((tokens[:end], log_probs[:end]))
    return responses
