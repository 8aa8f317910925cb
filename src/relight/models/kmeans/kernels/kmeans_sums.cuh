// Part of kmeans_tensor.cu: sums in fixed point.

// Where a column's sum lies among its centre's cells: a warp's atomics then touch consecutive ones.
INLINE int cell_of(int column) { return column - column % (32 * WIDTH) + column % WIDTH * 32 + column / WIDTH % 32; }

// Adds each row's residual to its centre in fixed point; returns this lane's share of the squares.
// An int32 cell that wraps round carries into `totals`.
INLINE float add_rows(const float* __restrict__ x, int skip, int label, const float* __restrict__ levels,
                      const float* __restrict__ gains, int* table, u64* totals) {
  constexpr int BATCH = WIDTH == 4 ? 8 : 16;  // rows in flight
  const unsigned lane = threadIdx.x % 32;
  // Lane r takes the offset in bytes of row r's centre, and passes it down as the batches go by.
  const unsigned own_offset = __shfl_sync(WARP, label * D * 4, lane % 8 * 4 + lane / 8);
  float squares = 0;
  for (unsigned base = 0; base < D; base += 32 * WIDTH) {
    const bool inside = D % 32 == 0 || base + lane < D;
    const unsigned column = inside ? base + lane * WIDTH : 0;
    float gain[WIDTH], scaled_squares[WIDTH] = {};
    UNROLL for (int e = 0; e < WIDTH; e++) gain[e] = gains[column + e];
    const char* centers = (const char*)(levels + column);
    char* cells = (char*)(table + base + lane);
    unsigned next_offset = own_offset;
#pragma unroll 1
    for (int first = 0; first < 32; first += BATCH) {
      const float* values = x + first * D + column;
      unsigned offset[BATCH];
      int added[BATCH][WIDTH], before[BATCH][WIDTH], wrapped = 0;
      UNROLL for (int r = 0; r < BATCH; r++) offset[r] = __shfl_sync(WARP, next_offset, r);
      next_offset = __shfl_sync(WARP, next_offset, lane + BATCH);
      if (!inside) continue;
      UNROLL for (int r = 0; r < BATCH; r++) {
        const Columns center = *(const Columns*)(centers + offset[r]);
        const Columns row = *(const Columns*)(values + r * D);
        UNROLL for (int e = 0; e < WIDTH; e++) {
          const float residual = skip && first + r < skip ? 0 : fmaf(row.at[e], gain[e], -center.at[e]);
          scaled_squares[e] = fmaf(residual, residual, scaled_squares[e]);
          added[r][e] = __float2int_rn(residual);
        }
      }
      UNROLL for (int r = 0; r < BATCH; r++)
        UNROLL for (int e = 0; e < WIDTH; e++)
          before[r][e] = atomicAdd((int*)(cells + offset[r]) + 32 * e, added[r][e]);
      UNROLL for (int r = 0; r < BATCH; r++)
        UNROLL for (int e = 0; e < WIDTH; e++) {
          const int after = (unsigned)before[r][e] + (unsigned)added[r][e];
          wrapped |= before[r][e] = (before[r][e] ^ after) & (added[r][e] ^ after);
        }
      if (wrapped >= 0) continue;
      UNROLL for (int r = 0; r < BATCH; r++)
        UNROLL for (int e = 0; e < WIDTH; e++)
          if (before[r][e] < 0)
            atomicAdd(totals + (base + lane + offset[r] / 4 + 32 * e), added[r][e] < 0 ? -(1ull << 32) : 1ull << 32);
    }
    UNROLL for (int e = 0; e < WIDTH; e++) {
      const float unit = __int_as_float(0x7f000000 - __float_as_uint(gain[e]));  // gains are powers of two
      squares += scaled_squares[e] * unit * unit;
    }
  }
  return squares;
}
