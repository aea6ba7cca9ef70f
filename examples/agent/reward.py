"""Reward: grade each rollout as soon as it is finished, with many calls in flight."""

import asyncio
from contextlib import suppress
from pathlib import Path

import game
from settings import BATCH_ROWS

import headrace


async def score(database: Path, batch: headrace.Batch, row: int) -> None:
    # A judge model or a sandbox would be awaited here in the same way.
    reward = await asyncio.to_thread(game.grade, database, batch.tags[row]["question"], batch["text"][row])
    with suppress(headrace.NotFoundError):  # it has been cleared as stale
        await batch.put_async({"reward": [reward]}, rows=[row], acknowledge=True)


async def score_all(address: str, database: Path) -> None:
    calls: set[asyncio.Task[None]] = set()  # the partition's limit bounds them

    def end(call: asyncio.Task[None]) -> None:
        calls.remove(call)
        if not call.cancelled() and (error := call.exception()):
            raise SystemExit(f"A reward call failed: {error!r}")

    async with await headrace.connect_async(address) as client:
        train = client.partition("train")
        # The loop does not wait for the calls, so it must not acknowledge their rows.
        async for batch in train.stream("reward", ["text"], rows=BATCH_ROWS, min_rows=1, acknowledge=False):
            for row in range(len(batch)):
                call = asyncio.create_task(score(database, batch, row))
                call.add_done_callback(end)
                calls.add(call)
        await asyncio.gather(*calls)


def run(address: str, database: Path) -> None:
    asyncio.run(score_all(address, database))
