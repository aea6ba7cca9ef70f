"""The settings that every stage agrees on."""

POLICY_MODEL = "distilbert/distilgpt2"

GROUP_SIZE = 8  # rollouts per question
BATCH_ROWS = 4 * GROUP_SIZE
MAX_TURNS = 4
TURN_TOKENS = 2  # a verb and its object
TEMPERATURE = 0.8

QUESTIONS = 80
ROW_LIMIT = 2 * BATCH_ROWS  # one batch is rolled out while another is trained on
MAX_STALENESS = 2  # updates by which a rollout's oldest turn may lag when it is trained on
LEASE_SECONDS = 60  # for one turn
KILLED_AFTER_TURNS = 6  # when the first worker is killed
LEARNING_RATE = 2e-5
CLIP_RANGE = 0.2
SEED = 1
