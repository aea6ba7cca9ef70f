"""Every known difference from the original, and how the comparison avoids or allows it.

Avoided by the choice of calls alone:

- Deliberate: reads name known keys only, or unknown ones only; a field keeps one dtype; fields hold no tuples, sets,
  dataclasses, enums or datetimes; puts go through fresh handles; fetches poll.
- Defects of the original: no handle outlives its rows; no put is invalid in a way that it notices only after writing;
  no put spans partitions; no column is sparse, a `TensorDict` or one `NonTensorData`.
"""

import contextlib

import transfer_queue as tq
from peers.differential.plan import RESERVED_IDS


def ids_of(partition):
    """Reserved ones included. `None` if the partition is unknown."""
    client = tq.get_client()
    if partition not in client.get_partition_list():
        return None
    return client.get_meta([], 1, partition, mode="force_fetch").global_indexes


@contextlib.contextmanager
def without_id_reuse(partition):
    """Deliberate: ids are never reused. The ids that a clear frees go to a partition that nobody looks at."""
    ids = ids_of(partition)
    yield None if ids is None else len(ids)
    if ids:
        tq.get_client().get_meta(["ballast"], len(ids) + RESERVED_IDS, "ballast", mode="insert")


def new_rows_max(partition):
    """Defect: a put of more rows than there are reserved ids takes those in no particular order."""
    return 4 if partition in tq.get_client().get_partition_list() else RESERVED_IDS


def write_after_insert(append):
    """Defect: until a row as new as an inserted one is written, statuses and clears can fail with an index error."""
    append()


def can_clear_partition(id_count):
    """Defect: a partition that holds no id cannot be removed."""
    return id_count != 0


def whole_groups(random, size):
    """Deliberate: groups align to the put that made them."""
    return size * random.randint(1, 4)


def every_rank(random, ranks):
    """Defect: a fast rank's next batch can include a slow rank's rows. So all ranks fetch a batch before the next."""
    return random.sample(range(ranks), ranks)


def extra_rank(random, sampler, ranks):
    """Defect: the balanced sampler takes a negative rank for a position from the end of its shares."""
    return random.choice([0, ranks] if isinstance(sampler, tq.SeqlenBalancedSampler) else [0, ranks, -1])


def valid_rank(random, ranks):
    """Deliberate: the controller refuses an invalid fetch at once, not only when enough rows are ready."""
    return random.randint(0, ranks)


def without_empty_dicts(states):
    """Deliberate: a request that got no rows leaves no trace in a sampler's state."""
    if not isinstance(states, dict):
        return states
    return {key: kept for key, value in states.items() if (kept := without_empty_dicts(value))}


def comparable(outcome):
    """Deliberate, in results:

    - When rows of several axes have one shape, the ragged axis is the one on which the field has varied.
    - The controller's schema describes tensors as tensors, even if they were put in a `NonTensorStack`.
    """
    if isinstance(outcome, tuple | list) and not hasattr(outcome, "_fields"):
        return [comparable(item) for item in outcome]
    if not isinstance(outcome, dict):
        return outcome
    if "ragged_axis" in outcome:
        shapes = {row[2] for row in outcome["rows"]}
        return {**outcome, "ragged_axis": None} if len(shapes) == 1 and len(min(shapes)) > 1 else outcome
    if "optional" in outcome.get("schema", ()):
        return {**outcome, "schema": {**outcome["schema"], "optional": None}}
    return {key: comparable(value) for key, value in outcome.items()}
