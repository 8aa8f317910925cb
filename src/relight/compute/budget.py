"""How much of a worker's memory goes to blocks, chunks and resident data."""

from relight.cluster.compute import Compute
from relight.data.base import Block, Dataset

MIB, MAX_CHUNK_ROWS = 2**20, 2_000_000
# A row's label, distance, split hash and random key, which outweigh a narrow row.
ROW_OVERHEAD = 32
_LARGEST_BLOCK = {"cpu": 32 * MIB, "gpu": 1024 * MIB}
_LARGEST_CHUNK = {"cpu": 256 * MIB, "gpu": 1024 * MIB}
# Room to read, decode and work on a block. Of the rest, a share keeps data resident.
_WORKING_BLOCKS = 6
_RESIDENT_SHARE = {"cpu": 0.5, "gpu": 0.8}
# What the threads that feed a GPU may take of its host.
_READING_BYTES = 8192 * MIB
# Multiply-adds that take a core, or a GPU, some seconds.
_TASK_WORK = {"cpu": 2e11, "gpu": 4e14}
# With fewer rows, a chunk's time goes to moving what they are compared with.
_EFFICIENT_ROWS = {"cpu": 1024, "gpu": 32768}


def device_bytes(compute: Compute) -> int:
    """What one worker may use on the device that it computes on."""
    return int((compute.device_memory or compute.host_memory) * compute.plan.memory_scale)


def resident_bytes(compute: Compute) -> int:
    if compute.plan.external_memory:
        return 0
    working = _WORKING_BLOCKS * block_bytes(compute)
    spare = max(0, device_bytes(compute) - working)
    share = int(spare * _RESIDENT_SHARE[compute.plan.device])
    return min(share, spare - working) if _feeds_a_gpu(compute) else share


def spare_host_bytes(compute: Compute) -> int:
    """For blocks that a GPU has no room for."""
    if compute.plan.device == "cpu" or compute.plan.external_memory:
        return 0
    return int(max(0, compute.host_memory * compute.plan.memory_scale - _READING_BYTES) * 3 / 4)


def reads_ahead(compute: Compute) -> bool:
    """Whether there is room for several more blocks on their way."""
    roomy = resident_bytes(compute) >= 4 * _WORKING_BLOCKS * block_bytes(compute)
    return roomy or _feeds_a_gpu(compute)


def _feeds_a_gpu(compute: Compute) -> bool:
    """With such a host, even a small card sets room aside for blocks on their way."""
    return spare_host_bytes(compute) > 0


def block_bytes(compute: Compute) -> int:
    parts = _WORKING_BLOCKS * (4 if _feeds_a_gpu(compute) else 2)
    return _portion(compute, parts, _LARGEST_BLOCK[compute.plan.device])


def weights(compute: Compute, dataset: Dataset) -> list[float]:
    """Each worker's part of the rows. Staying resident counts for more than a card's speed."""
    by_speed, size = compute.weights(), dataset.rows * (dataset.row_bytes + ROW_OVERHEAD)
    fits = size <= resident_bytes(compute) * sum(by_speed)
    return by_speed if fits or compute.plan.external_memory else compute.weights(by_memory=True)


def block_rows(compute: Compute, dataset: Dataset) -> int:
    """As many rows as fit a block, in equal blocks that divide evenly among the workers."""
    largest = max(1, int(block_bytes(compute) / (dataset.row_bytes + ROW_OVERHEAD)))
    shares = weights(compute, dataset)
    # Unequal shares are made of smaller blocks, so that they come out about right.
    fewest = len(shares) if len(set(shares)) == 1 else round(4 * sum(shares))
    count = fewest * max(1, -(-dataset.rows // (largest * fewest)))
    return max(1, -(-dataset.rows // count))


def share(compute: Compute, dataset: Dataset) -> float:
    """The bytes of each worker's rows."""
    return dataset.rows * (dataset.row_bytes + ROW_OVERHEAD) / len(compute.workers)


def runs(compute: Compute, dataset: Dataset) -> list[list[Block]]:
    """Each worker's blocks."""
    from relight.compute.shards import contiguous_runs  # It imports all of Dask.

    blocks = [b for b in dataset.blocks(block_rows(compute, dataset)) if b.stop > b.start]
    shares = weights(compute, dataset)
    return contiguous_runs(blocks, [b.stop - b.start for b in blocks], len(shares), shares)


def chunk_rows(compute: Compute, row_bytes: float, row_work: float) -> int:
    """Rows to predict at once, given a row's bytes in and out, and its multiply-adds."""
    device = compute.plan.device
    parts = 24 if _feeds_a_gpu(compute) else 8
    by_memory = _portion(compute, parts, _LARGEST_CHUNK[device]) / (row_bytes + ROW_OVERHEAD)
    by_time = max(rows_in_seconds(compute, row_work), _EFFICIENT_ROWS[device])
    return max(1, int(min(by_memory, by_time, MAX_CHUNK_ROWS)))


def rows_in_seconds(compute: Compute, row_work: float) -> float:
    """How many rows of so many multiply-adds take a worker some seconds."""
    device = compute.plan.device
    return _TASK_WORK[device] * (compute.threads if device == "cpu" else 1) / row_work


def _portion(compute: Compute, parts: int, largest: int) -> int:
    memory = compute.host_memory
    if compute.device_memory:
        # Rows pass through the host, which keeps nothing resident.
        memory = min(compute.device_memory, 2 * memory)
    # A power of two, so that free memory that varies a little gives the same blocks and sums.
    rounded = 1 << max(0, (memory // parts).bit_length() - 1)
    return max(1, int(min(largest, rounded) * compute.plan.memory_scale))
