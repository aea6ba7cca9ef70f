"""The language model: sampling a turn from it, and scoring the tokens that it has sampled."""

from collections.abc import Sequence

import game
import torch
from settings import POLICY_MODEL, TEMPERATURE, TURN_TOKENS
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, DynamicCache, GPT2Model

Rows = Sequence[torch.Tensor]


class Policy:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(POLICY_MODEL)
        # It loads in eval mode and stays in it: dropout would make the stages disagree about log-probs.
        self.model = GPT2Model.from_pretrained(POLICY_MODEL, activation_function="gelu_pytorch_tanh")
        self.blocks = self.model.requires_grad_(False).h.requires_grad_(True)  # the embeddings stay frozen
        # Decoding is held to the game's words, or so small a model would hardly ever make a valid call.
        self.words = torch.tensor(self.tokenizer.encode(" " + " ".join(game.VERBS + game.PEOPLE + game.CITIES)))

    @torch.no_grad()
    def sample_turn(self, prompts: Rows, ids: Rows) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the tokens that follow each row's `ids`, and their log-probs."""
        context, unread = Context(self.model, prompts), after_prompts(prompts, ids)
        tokens, chosen_log_probs = [], []
        for _ in range(TURN_TOKENS):
            log_probs = self.word_log_probs(context.read(unread)[:, -1])
            choices = torch.multinomial(log_probs.exp(), 1)
            tokens.append(self.words[choices])
            chosen_log_probs.append(log_probs.gather(-1, choices))
            unread = tokens[-1].unbind()
        return torch.cat(tokens, dim=1), torch.cat(chosen_log_probs, dim=1)

    def log_probs(self, prompts: Rows, ids: Rows, is_sampled: Rows) -> torch.Tensor:
        """Those of the sampled tokens, row after row. The tool's tokens are read, but not scored."""
        hidden = Context(self.model, prompts).read([row[:-1] for row in after_prompts(prompts, ids)])
        mask = padded(is_sampled)
        return self.word_log_probs(hidden[mask])[padded(ids)[mask][:, None] == self.words]

    def word_log_probs(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.log_softmax(hidden @ self.model.wte(self.words).T / TEMPERATURE, dim=-1)


class Context:
    """What the model has read of each row. It starts with each prompt but its last token, computed once per group."""

    def __init__(self, model: GPT2Model, prompts: Rows) -> None:
        beginnings = torch.stack([prompt[:-1] for prompt in prompts])
        distinct, owners = beginnings.unique(dim=0, return_inverse=True)
        self.model, self.cache, self.is_token = model, DynamicCache(), torch.ones_like(beginnings)
        model(distinct, self.cache)
        self.cache.batch_select_indices(owners)

    def read(self, ids: Rows) -> torch.Tensor:
        """Add tokens to each row, and return their hidden states, padded on the left."""
        tokens = padded(ids)
        self.is_token = torch.cat([self.is_token, padded([torch.ones_like(row) for row in ids])], dim=1)
        positions = self.is_token.cumsum(dim=1)[:, -tokens.shape[1] :] - 1
        return self.model(tokens, self.cache, attention_mask=self.is_token, position_ids=positions).last_hidden_state


def after_prompts(prompts: Rows, ids: Rows) -> Rows:
    """What a new `Context` has yet to read."""
    return [torch.cat([prompt[-1:], row]) for prompt, row in zip(prompts, ids, strict=True)]


def padded(rows: Rows) -> torch.Tensor:
    return pad_sequence(list(rows), batch_first=True, padding_side="left")
