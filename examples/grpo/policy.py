"""The language model: loading it, sampling from it and scoring tokens under it."""

import torch
from settings import NEW_TOKENS, POLICY_MODEL, TEMPERATURE
from transformers import DynamicCache, GPT2LMHeadModel


def load_policy() -> GPT2LMHeadModel:
    # The same activation as GPT-2's own, in one fused kernel. The model loads in eval mode and stays in it:
    # dropout would make the stages disagree about log-probs.
    return GPT2LMHeadModel.from_pretrained(POLICY_MODEL, activation_function="gelu_pytorch_tanh")


def next_token_log_probs(policy: GPT2LMHeadModel, hidden: torch.Tensor) -> torch.Tensor:
    return torch.log_softmax(policy.lm_head(hidden / TEMPERATURE), dim=-1)


@torch.no_grad()
def sample(policy: GPT2LMHeadModel, prompt_ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the prompts with their completions, and the log-prob of each new token."""
    cache = DynamicCache()
    pieces, chosen_log_probs = [prompt_ids], []
    for _ in range(NEW_TOKENS):
        log_probs = next_token_log_probs(policy, policy.transformer(pieces[-1], cache).last_hidden_state[:, -1])
        # Inverse transform sampling: on a CPU, far cheaper than torch.multinomial over a whole vocabulary.
        cumulative = log_probs.exp().cumsum(dim=-1)
        pieces.append(torch.searchsorted(cumulative, torch.rand(len(prompt_ids), 1) * cumulative[:, -1:]))
        chosen_log_probs.append(log_probs.gather(-1, pieces[-1]))
    return torch.cat(pieces, dim=1), torch.cat(chosen_log_probs, dim=1)


def completion_log_probs(policy: GPT2LMHeadModel, ids: torch.Tensor) -> torch.Tensor:
    hidden = policy.transformer(ids[:, :-1]).last_hidden_state[:, -NEW_TOKENS:]
    return next_token_log_probs(policy, hidden).gather(-1, ids[:, -NEW_TOKENS:, None]).squeeze(-1)
