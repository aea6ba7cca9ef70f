"""What verl's v1 trainer takes for granted: that the store is its own, and has no prompts when it starts.

Its data loader goes back to its last checkpoint, or to the beginning, and gives the later prompts again under new
keys. So it would train on those of an earlier job twice. The rows that it does want come from `load_checkpoint`.
"""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

from headrace import InvalidInputError
from headrace._running import Steps

from ._meta.keys import Where
from ._operations.store import Store

PARTITIONS = ("train", "val")
# Other programs use those names too, so its rows are told by their tags.
_PROMPTS: Where = {"is_prompt": True, "global_steps": {">=": 0}}
_TRAJECTORIES: Where = {"status": "success", "seq_len": {">=": 0}, "global_steps": {">=": 0}}


def is_trainers(conf: Any) -> bool:
    """The trainer sets `enable` in a block of its configuration, and passes that very node. Its workers pass none."""
    # A script that only looks at a job's rows may well load the job's configuration.
    if "verl.trainer.ppo.v1" not in sys.modules or not isinstance(conf, Mapping) or conf.get("enable") is not True:
        return False
    from omegaconf import DictConfig, OmegaConf, errors

    # Before 2.4, omegaconf raises this for a node with no parent.
    with contextlib.suppress(errors.ConfigKeyError):
        return isinstance(conf, DictConfig) and OmegaConf.select(conf, "..trainer.v1") is not None
    return False


def begin(store: Store, has_started_it: bool) -> Steps[None]:
    """One live process at most has started a deployment. If each trainer must be that one, no other is running."""
    if not has_started_it:
        raise InvalidInputError(
            "verl's trainer needs a deployment to itself, but this one is in use, and two jobs would train on each "
            "other's prompts. End the other job, or give this one a Ray cluster or a HEADRACE_ADDRESS of its own. If "
            "there is no other job, let the trainer's init() be the first, and the only one with a configuration"
        )
    for partition in PARTITIONS:
        for where in (_PROMPTS, _TRAJECTORIES):
            yield from store.clear(partition, None, where)
