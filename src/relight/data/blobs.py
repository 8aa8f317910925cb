"""Gaussian blobs whose every value is a function of the seed, its row and its column.

A value is a centre plus two table entries picked by a hash. Only integer arithmetic and float
additions are involved, so CPUs and GPUs agree to the bit.
"""

import hashlib
from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight.core.plan import Device
from relight.data.base import Batch, Block, Column, Dataset, Mapper, Schema, Source, Tell
from relight.data.schema.hashing import GOLDEN, hash_range, scramble, to_fraction
from relight.data.spec import BlobsData

TABLE_SIZE = 2**16
FINE_SCALE = 2**-8
VALUES_PER_STEP = 2**15  # Keeps the temporaries in the CPU's cache.

KERNEL = """
extern "C" __global__ void blobs(
    float* out, const float* centres, const int* labels, const float* coarse, const float* fine,
    unsigned long long key, unsigned long long start, unsigned long long rows,
    unsigned long long width)
{
    const unsigned long long pairs = (width + 1) / 2;
    const unsigned long long stride = (unsigned long long)gridDim.x * blockDim.x;
    unsigned long long i = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
    for (; i < rows * pairs; i += stride) {
        unsigned long long h = (start * pairs + i + 1) * 0x9E3779B97F4A7C15ULL + key;
        h = (h ^ (h >> 30)) * 0xBF58476D1CE4E5B9ULL;
        h = (h ^ (h >> 27)) * 0x94D049BB133111EBULL;
        h ^= h >> 31;
        const unsigned long long row = i / pairs, first = 2 * (i - row * pairs);
        const float* centre = centres + (unsigned long long)labels[row] * width;
        for (unsigned long long j = first; j < first + 2 && j < width; ++j, h >>= 32) {
            const float noise = __fadd_rn(coarse[h & 0xFFFF], fine[(h >> 16) & 0xFFFF]);
            out[row * width + j] = __fadd_rn(noise, centre[j]);
        }
    }
}
"""

Floats = NDArray[np.float32]


def _key(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{purpose} {seed}".encode()).digest()[:8])


@lru_cache(maxsize=2)
def centres(spec: BlobsData) -> Floats:
    draws = hash_range(0, spec.centers * spec.n_features, _key(spec.seed, "centres"))
    return (to_fraction(draws) * 20 - 10).astype(np.float32).reshape(spec.centers, -1)


@lru_cache(maxsize=4)
def _noise_tables(std: float) -> tuple[Floats, Floats]:
    """Normal quantiles, and a narrow copy that fills the gaps between them."""
    inverse = NormalDist().inv_cdf
    quantiles = np.array([inverse((i + 0.5) / TABLE_SIZE) for i in range(TABLE_SIZE)]) * std
    return quantiles.astype(np.float32), (quantiles * FINE_SCALE).astype(np.float32)


@cache
def _kernel() -> Any:
    import cupy

    return cupy.RawKernel(KERNEL, "blobs")


@dataclass
class BlobBlock(Block):
    spec: BlobsData
    start: int
    stop: int
    labelled: bool

    def read(self, device: Device = "cpu", *, split: bool = False) -> Batch:
        labels = self._labels()
        return Batch(
            start=self.start,
            features=self._on_gpu(labels) if device == "gpu" else self._on_cpu(labels),
            target=labels.astype(np.float64) if self.labelled else None,
            split=to_fraction(hash_range(self.start, self.stop)) if split else None,
        )

    def _labels(self) -> NDArray[np.int32]:
        """Each run of `centers` rows has every label once, starting from a random one."""
        count = np.uint64(self.spec.centers)
        run, place = np.divmod(np.arange(self.start, self.stop, dtype=np.uint64), count)
        shift = scramble(run * GOLDEN + np.uint64(_key(self.spec.seed, "labels"))) >> np.uint64(1)
        return np.asarray((place + shift) % count, np.int32)

    def _on_cpu(self, labels: NDArray[np.int32]) -> Floats:
        width, key = self.spec.n_features, _key(self.spec.seed, "noise")
        coarse, fine = _noise_tables(self.spec.cluster_std)
        out = centres(self.spec).take(labels, axis=0)
        pairs, step = (width + 1) // 2, max(1, VALUES_PER_STEP // width)
        for at in range(0, len(out), step):
            rows, first = out[at : at + step], self.start + at
            picks = hash_range(first * pairs, (first + len(rows)) * pairs, key).view(np.uint16)
            noise = coarse.take(picks[0::2]) + fine.take(picks[1::2])
            rows += noise.reshape(len(rows), -1)[:, :width]
        return out

    def _on_gpu(self, labels: NDArray[np.int32]) -> Any:
        import cupy

        out = cupy.empty((len(labels), self.spec.n_features), np.float32)
        if out.size:
            arrays = (centres(self.spec), labels, *_noise_tables(self.spec.cluster_std))
            scalars = (_key(self.spec.seed, "noise"), self.start, *out.shape)
            arguments = (out, *map(cupy.asarray, arrays), *map(np.uint64, scalars))
            _kernel()((min(out.size // 512 + 1, 2**15),), (256,), arguments)
        return out


class Blobs(Source, Dataset):
    """Nothing about blobs needs scanning, so the source is its own data set."""

    def __init__(self, spec: BlobsData, schema: Schema, *, labelled: bool = True) -> None:
        self.spec, self.schema, self.labelled = spec, schema, labelled
        self.format, self.paths, self.notices = "generated blobs", [], []
        recipe = spec.model_dump_json(exclude={"test_fraction"})
        self.fingerprint = hashlib.sha256(recipe.encode()).hexdigest()
        self.rows, self.rows_exact = spec.n_samples, True
        self.row_bytes = 4.0 * spec.n_features
        self.columns = [Column(feature.name, "number", "feature") for feature in schema.features]
        if labelled:
            self.columns.append(Column("label", f"{spec.centers:,} classes", "target"))

    @property
    def has_target(self) -> bool:
        return self.labelled

    def scan(self, mapper: Mapper, tell: Tell | None = None) -> Dataset:
        return self

    def block(self, start: int, stop: int) -> Block:
        return BlobBlock(self.spec, start, min(stop, self.rows), self.labelled)
