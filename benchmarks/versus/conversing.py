"""Plays rollouts that have many turns."""

import asyncio
from collections.abc import Awaitable, Callable
from time import perf_counter

from samples import TRAJECTORIES, TURNS

AT_ONCE = 64


def converse(store_turn: Callable[[int, int], Awaitable[None]]) -> float:
    """Calls it with each trajectory's number and each of its turns, in order. Returns the seconds that it all took."""
    unbegun = iter(range(TRAJECTORIES))

    async def roll_out() -> None:
        for number in unbegun:
            for turn in range(TURNS):
                await store_turn(number, turn)

    async def roll_out_all() -> None:
        await asyncio.gather(*(roll_out() for _ in range(AT_ONCE)))

    started = perf_counter()
    asyncio.run(roll_out_all())
    return perf_counter() - started
