"""The settings that every stage agrees on."""

POLICY_MODEL = "distilbert/distilgpt2"
REWARD_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

# All of the same length in tokens, so that no batch needs padding.
PROMPTS = ["The movie was", "The food was", "This book is", "My day was"]
GROUP_SIZE = 8  # completions per prompt
BATCH_ROWS = len(PROMPTS) * GROUP_SIZE
NEW_TOKENS = 12
TEMPERATURE = 0.8

TASKS = ["reward", "update", "report"]  # those that read the samples

STEPS = 28
CHECKPOINT_STEPS = 4  # updates between two checkpoints, if there is a folder for them
MAX_STALENESS = 1  # updates by which a sample's weights may lag when it is trained on
LEARNING_RATE = 5e-5
CLIP_RANGE = 0.2
KL_WEIGHT = 0.1
SEED = 1
