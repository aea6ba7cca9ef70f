"""Reward: add each text's chance of being positive, and its log-probs under the untrained policy."""

import torch
from policy import completion_log_probs, load_policy
from settings import BATCH_ROWS, REWARD_MODEL
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import headrace


@torch.no_grad()
def run(address: str) -> None:
    reference = load_policy()
    classifier = AutoModelForSequenceClassification.from_pretrained(REWARD_MODEL)
    tokenizer = AutoTokenizer.from_pretrained(REWARD_MODEL)
    positive = classifier.config.label2id["POSITIVE"]

    with headrace.connect(address) as client:
        train = client.partition("train")
        for batch in train.stream("reward", ["ids", "text"], rows=BATCH_ROWS):
            logits = classifier(**tokenizer(batch.data["text"], padding=True, return_tensors="pt")).logits
            rewards = logits.softmax(dim=-1)[:, positive].numpy()  # NumPy, so the driver needs no torch
            batch.put({"reward": rewards, "reference_log_probs": completion_log_probs(reference, batch.data["ids"])})
