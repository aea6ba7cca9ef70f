"""How much is played. The controller's sequences come last, since they replace its sampler."""

RESERVED_IDS = 2
STORE_STEPS = 40
SEEDS = {"store": range(30), "balance": range(25), "sampler": range(100), "controller": range(15)}
