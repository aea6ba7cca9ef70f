"""Untrained models of a few kilobytes, in a cache that stands in for the hub."""

import re

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    DistilBertConfig,
    DistilBertForSequenceClassification,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    logging,
)

REVISION = "0" * 40


def publish(cache, text, policy_name, judge_name=None):
    """The models know the words of `text`."""
    # The first bar makes a semaphore that all forked children share, and one that is killed in mid-draw keeps it.
    logging.disable_progress_bar()
    words = ["?", *sorted(set(re.findall(r"\w+", text)))]
    splitter = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="?"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="?")
    # Weights large enough for the context to show in the log-probs.
    policy = GPT2Config(
        vocab_size=len(words), n_embd=8, n_layer=1, n_head=1, initializer_range=0.2, bos_token_id=0, eos_token_id=0
    )
    labels = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}, "label2id": {"NEGATIVE": 0, "POSITIVE": 1}}
    judge = DistilBertConfig(vocab_size=len(words), dim=8, hidden_dim=8, n_layers=1, n_heads=1, **labels)
    published = {policy_name: GPT2LMHeadModel(policy)}
    if judge_name:
        published[judge_name] = DistilBertForSequenceClassification(judge)
    for name, model in published.items():
        folder = cache / f"models--{name.replace('/', '--')}"
        model.save_pretrained(folder / "snapshots" / REVISION)
        tokenizer.save_pretrained(folder / "snapshots" / REVISION)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(REVISION)
