"""Holds thousands of connections open to one server, verifies data on each, and measures what an idle one costs.

`python benchmarks/connections.py` exits with 1 if that is more than 64 KiB. The kernel's memory is not counted.
"""

import argparse
import asyncio
import math
import random
import resource
import sys

from servers import TRANSPORTS, Server, descriptor_count, heap_bytes, serve, use_transport

import headrace

IDLE_BYTES_MAX = 64 << 10
# One to the controller and one to the unit. Over TCP, cell bytes take a third.
CONNECTIONS_PER_CLIENT = {"shm": 2, "tcp": 3}
CLIENTS_AT_ONCE = 16


def value_of(key: str) -> bytes:
    return random.Random(key).randbytes(1000)


async def verify(partition: headrace.Partition, keys: list[str]) -> None:
    if (await partition.get_async(keys))["x"] != [value_of(key) for key in keys]:
        sys.exit(f"wrong data for {keys}")


async def arrive(address: str, number: int) -> headrace.Client:
    """Its requests and replies are long enough to fill the buffers that an idle connection keeps."""
    client = await headrace.connect_async(address)
    partition, keys = client.partition(str(number)), [f"{number}-{row}" for row in range(32)]
    await partition.put_async({"x": [value_of(key) for key in keys]}, keys, tags=[{"note": "n" * 1000}] * len(keys))
    await verify(partition, keys)
    await partition.list_async()
    await partition.remove_async()
    return client


async def measure(server: Server, transport: str, wanted: int) -> bool:
    process = server.process.pid
    # What the first client makes the server start is not the cost of a connection.
    clients = [await arrive(server.address, -1)]
    descriptors, memory = descriptor_count(process), heap_bytes(process)
    numbers = range(math.ceil(wanted / CONNECTIONS_PER_CLIENT[transport]))
    for start in numbers[::CLIENTS_AT_ONCE]:
        clients += await asyncio.gather(*(arrive(server.address, it) for it in numbers[start:][:CLIENTS_AT_ONCE]))
    count = descriptor_count(process) - descriptors
    idle_bytes = (heap_bytes(process) - memory) / count

    # All write at once, and then each reads what its neighbour wrote.
    partitions = {str(number): client.partition("all") for number, client in enumerate(clients)}
    keys = list(partitions)
    await asyncio.gather(*(partition.put_async({"x": [value_of(key)]}, [key]) for key, partition in partitions.items()))
    await asyncio.gather(*(verify(partitions[key], [keys[number - 1]]) for number, key in enumerate(keys)))
    for client in clients:
        client.close()
    print(f"{transport}: {count} connections of {len(numbers)} clients, data verified; ", end="")
    print(f"each idle one takes {idle_bytes / 1024:.1f} KiB of the server's memory")
    return count >= wanted and idle_bytes <= IDLE_BYTES_MAX


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=8192)
    wanted = parser.parse_args().connections
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 < 2 * wanted <= most:
        parser.error(f"the number must be from 1 to {most // 2}, which is half of `ulimit -Hn`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    passed = []
    for transport in TRANSPORTS:
        use_transport(transport)
        with serve("--memory", "256MiB") as server:
            passed.append(asyncio.run(measure(server, transport, wanted)))
    if not all(passed):
        sys.exit(f"wanted {wanted} connections, at no more than {IDLE_BYTES_MAX >> 10} KiB each")


if __name__ == "__main__":
    main()
