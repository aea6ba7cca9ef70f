"""`play.py FILE`: plays every sequence, and pickles the transcripts into the file."""

import pickle
import sys
from pathlib import Path
from random import Random

import transfer_queue as tq
from peers.differential import sampler_calls
from peers.differential.plan import SEEDS, STORE_STEPS
from peers.differential.store_calls import StoreCalls
from peers.differential.transcript import Transcript

PLAYERS = {
    "store": lambda *arguments: StoreCalls(*arguments).play(STORE_STEPS),
    "balance": sampler_calls.balance,
    "sampler": sampler_calls.sample_directly,
    "controller": sampler_calls.sample_in_controller,
}


def main():
    tq.init({"controller": {"polling_mode": True}, "backend": {"SimpleStorage": {"num_data_storage_units": 1}}})
    transcripts = {}
    for kind, seeds in SEEDS.items():
        for seed in seeds:
            name, transcript = f"{kind}{seed}", Transcript()
            PLAYERS[kind](name, Random(name), transcript)
            transcripts[kind, seed] = transcript.entries
    tq.close()
    Path(sys.argv[1]).write_bytes(pickle.dumps((tq.__file__, transcripts)))


if __name__ == "__main__":
    main()
