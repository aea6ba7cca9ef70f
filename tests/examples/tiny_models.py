"""Untrained models of a few kilobytes, in a cache that stands in for the hub."""

import re

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    DistilBertConfig,
    DistilBertForSequenceClassification,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
)

REVISION = "0" * 40


def publish(cache, settings):
    words = ["?", *sorted(set(re.findall(r"\w+", " ".join(settings.PROMPTS))))]
    splitter = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="?"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="?")
    policy = GPT2Config(vocab_size=len(words), n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    labels = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}, "label2id": {"NEGATIVE": 0, "POSITIVE": 1}}
    judge = DistilBertConfig(vocab_size=len(words), dim=8, hidden_dim=8, n_layers=1, n_heads=1, **labels)
    for name, model in [
        (settings.POLICY_MODEL, GPT2LMHeadModel(policy)),
        (settings.REWARD_MODEL, DistilBertForSequenceClassification(judge)),
    ]:
        folder = cache / f"models--{name.replace('/', '--')}"
        model.save_pretrained(folder / "snapshots" / REVISION)
        tokenizer.save_pretrained(folder / "snapshots" / REVISION)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(REVISION)
