// Lloyd's step in one pass over float32 rows of D columns, for any number of centres.
//
// A warp takes 32 rows at a time. Tensor cores score them in float16 against TILE centres at a time,
// and every centre that an error bound cannot rule out is marked. Rows with several marks are
// settled in float32. Residuals are then added up as integers, whose sum does not depend on order.
//
// STEPS: 16-column steps that a warp holds in registers. RESIDENT: all centres fit in shared memory.
// SHARED_TABLE: so do the sums. ASSIGN: write labels and distances instead of sums.

constexpr int CHUNKS = (D + 16 * STEPS - 1) / (16 * STEPS);
constexpr int PADDED = CHUNKS * STEPS * 16;
constexpr int GROUPS = TILE / 8;
// One chunk of one tile, in 16-byte words: mma fragments, then each centre's starting score.
constexpr int FRAGMENTS = STEPS * GROUPS * 16;
constexpr int STAGE = FRAGMENTS + TILE / 4;
constexpr int SEVERAL = -1;

INLINE void mma(float (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

INLINE void copy_async(uint4* to, const uint4* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
}

INLINE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

INLINE float rough_root(float value) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

INLINE void fetch(uint4* to, const uint4* from, int words) {
  for (int i = threadIdx.x; i < words; i += WARPS * 32) copy_async(to + i, from + i);
}

// One warp per centre, padding included. `shift` is minus the origin times `scale`.
KERNEL prepare(const double* centers, i64 k, const float* shift, double scale, uint4* stages,
               float* high, float* low) {
  const int center = thread_index() / 32, lane = threadIdx.x % 32, within = center % TILE;
  uint4* tile = stages + (i64)(center / TILE) * CHUNKS * STAGE;
  float norm = 0;
  for (int column = lane; column < PADDED; column += 32) {
    float value = 0;
    if (center < k && column < D) {
      const i64 at = (i64)center * D + column;
      high[at] = centers[at];
      low[at] = centers[at] - high[at];
      value = centers[at] * scale + shift[column];
    }
    const unsigned short half = to_halves(value, 0);
    const int step = column / 16, holder = within % 8 * 4 + column % 16 / 4;
    uint4* word = tile + step / STEPS * STAGE + (step % STEPS * GROUPS / 2 + within / 16) * 32 + holder;
    ((unsigned short*)word)[within / 8 % 2 * 4 + column % 4] = half;
    norm = fmaf(from_half(half), from_half(half), norm);
  }
  norm = warp_sum(norm);
  if (lane == 0) ((float*)(tile + FRAGMENTS))[within] = center < k ? -norm / 2 : -1e30f;
}

// A score is x.c - |c|^2 / 2. No centre that scores this or less is as near as the best one so far.
// Rounding to float16 moves a distance by at most ROUNDING (|x| + |c|), and |c| <= |x| + distance.
INLINE float cutoff(float best, float length) {
  constexpr float ROUNDING = 1.02f / 2048, UNDERFLOW = PADDED * 0x1p-24f;
  constexpr float SUMMING = (PADDED / 16 + 1) * 0x1p-19f;  // tensor cores truncate as they add
  constexpr float SLACK = 2 * ROUNDING + 8 * SUMMING;
  const float distance =
      rough_root(fmaxf(length * length * (1 + SLACK) - 2 * best, 0)) * (1 + SLACK) + UNDERFLOW;
  const float reach = length + distance, moved = ROUNDING * (length + reach) + UNDERFLOW;
  return best - 2 * moved * (distance + moved) - 3 * SUMMING * reach * reach;
}

INLINE float4 load_four(const float* __restrict__ row, int column) {
  if (D % 4 == 0) return D == PADDED || column < D ? *(const float4*)(row + column) : float4{};
  return {column < D ? row[column] : 0, column + 1 < D ? row[column + 1] : 0,
          column + 2 < D ? row[column + 2] : 0, column + 3 < D ? row[column + 3] : 0};
}

// Lane 4 g + t holds a quarter of rows g, 8 + g, 16 + g and 24 + g.
INLINE void load_rows(const float* __restrict__ x, int rows, int chunk, const float* __restrict__ shift,
                      float scale, unsigned (&a)[STEPS][2][4], float (&norm)[4]) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int s = 0; s < STEPS; s++) {
    const int column = (chunk * STEPS + s) * 16 + lane % 4 * 4;
    const float4 by = *(const float4*)(shift + column);
    UNROLL for (int i = 0; i < 4; i++) {
      float4 v = load_four(x + min(8 * i + lane / 4, rows - 1) * D, column);
      v = {fmaf(v.x, scale, by.x), fmaf(v.y, scale, by.y), fmaf(v.z, scale, by.z), fmaf(v.w, scale, by.w)};
      norm[i] = fmaf(v.x, v.x, fmaf(v.y, v.y, fmaf(v.z, v.z, fmaf(v.w, v.w, norm[i]))));
      a[s][i / 2][i % 2] = to_halves(v.x, v.y);
      a[s][i / 2][i % 2 + 2] = to_halves(v.z, v.w);
    }
  }
}

INLINE int marked_center(int tile, int quarter, int bit) {
  return tile * TILE + bit / 2 * 8 + quarter * 2 + bit % 2;
}

INLINE float squared_distance(const float* __restrict__ row, const float* __restrict__ high,
                              const float* __restrict__ low, int center) {
  float sum = 0;
#pragma unroll 4
  for (int base = 0; base < D; base += 32) {
    const int j = base + threadIdx.x % 32;
    if (D % 32 && j >= D) break;
    const float residual = row[j] - high[center * D + j] - low[center * D + j];
    sum = fmaf(residual, residual, sum);
  }
  return warp_sum(sum);
}

// The nearest of the centres marked for row `r` from `tile` on. The whole warp works on it.
INLINE int settle(const float* x, int r, const unsigned short* marks, int tile, int tiles,
                  const float* high, const float* low) {
  const int lane = threadIdx.x % 32;
  float nearest = infinity();
  int label = 0;
  for (; tile < tiles; tile += 8) {
    const int own = tile + lane / 4;
    unsigned bits = own < tiles ? marks[(own * 32 + r % 8 * 4 + lane % 4) * 4 + r / 8] : 0;
    while (const unsigned holders = __ballot_sync(WARP, bits)) {
      const int holder = __ffs(holders) - 1;
      const int center = __shfl_sync(WARP, marked_center(own, lane % 4, __ffs(bits) - 1), holder);
      if (lane == holder) bits &= bits - 1;
      const float distance = squared_distance(x + r * D, high, low, center);
      if (distance < nearest || (distance == nearest && center < label)) nearest = distance, label = center;
    }
  }
  return label;
}

// Adds each row's residual to its centre in fixed point; returns this lane's share of the squares.
// An int32 cell that wraps round carries into `totals`.
INLINE float add_rows(const float* __restrict__ x, int rows, int label, const float* __restrict__ high,
                      const double* __restrict__ gains, int* table, u64* totals) {
  float squares = 0;
  for (int base = 0; base < D; base += 32) {
    const int j = min(base + (int)threadIdx.x % 32, D - 1);
    const bool inside = D % 32 == 0 || base + threadIdx.x % 32 < D;
    const float gain = gains[j];
#pragma unroll 1
    for (int first = 0; first < 32; first += BATCH) {
      int cell[BATCH], added[BATCH], before[BATCH], wrapped = 0;
      UNROLL for (int r = 0; r < BATCH; r++) {
        cell[r] = __shfl_sync(WARP, label, first + r) * D + j;
        const float residual = inside && first + r < rows ? x[(first + r) * D + j] - high[cell[r]] : 0;
        squares = fmaf(residual, residual, squares);
        added[r] = __float2int_rn(residual * gain);
      }
      if (!inside) continue;
      UNROLL for (int r = 0; r < BATCH; r++) before[r] = atomicAdd(table + cell[r], added[r]);
      UNROLL for (int r = 0; r < BATCH; r++) {
        const int after = (unsigned)before[r] + (unsigned)added[r];
        wrapped |= before[r] = (before[r] ^ after) & (added[r] ^ after);
      }
      if (wrapped >= 0) continue;
      UNROLL for (int r = 0; r < BATCH; r++)
        if (before[r] < 0) atomicAdd(totals + cell[r], added[r] < 0 ? -(1ull << 32) : 1ull << 32);
    }
  }
  return squares;
}

// `table` and `totals` hold k * D residual sums and then k counts.
KERNEL __launch_bounds__(WARPS * 32, BLOCKS)
scan(const float* __restrict__ all, i64 n, i64 k, const uint4* __restrict__ stages,
     const float* __restrict__ shift, double scale, const float* __restrict__ high,
     const float* __restrict__ low, uint2* all_marks, const double* __restrict__ gains, int* table,
     u64* totals, double* inertia, int* labels, double* distances) {
  extern __shared__ uint4 shared[];
  const int lane = threadIdx.x % 32, tiles = (k + TILE - 1) / TILE, cells = k * (D + 1);
  const int held = (RESIDENT ? tiles * CHUNKS : 2) * STAGE;
  uint2* marks = all_marks + thread_index() / 32 * tiles * 32;
  if (SHARED_TABLE) {
    table = (int*)(shared + held);
    for (int i = threadIdx.x; i < cells; i += WARPS * 32) table[i] = 0;
  }
  fetch(shared, stages, RESIDENT ? held : STAGE);
  await_copies();
  __syncthreads();

  double squares = 0;
  int buffer = 0;
  for (i64 batch = (i64)blockIdx.x * WARPS * 32; batch < n; batch += (i64)gridDim.x * WARPS * 32) {
    // A warp past the end still scores a row, to keep step with its block.
    const i64 start = batch + threadIdx.x / 32 * 32;
    const int rows = max(0ll, min(32ll, n - start));
    const float* x = all + min(start, n - 1) * D;

    unsigned a[STEPS][2][4];
    float length[4] = {}, best[4] = {-1e30f, -1e30f, -1e30f, -1e30f};
    int found[4] = {}, since[4] = {};  // marks in tiles before `since` have been ruled out
    if (CHUNKS == 1) load_rows(x, max(rows, 1), 0, shift, scale, a, length);
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      float score[2][GROUPS][4];
#pragma unroll 1
      for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const int step = tile * CHUNKS + chunk;
        const uint4* stage = shared + (RESIDENT ? step : buffer) * STAGE;
        if (!RESIDENT) {
          await_copies();
          __syncthreads();
          buffer ^= 1;
          fetch(shared + buffer * STAGE, stages + (step + 1 < tiles * CHUNKS ? step + 1 : 0) * STAGE, STAGE);
        }
        if (CHUNKS > 1) {
          float norm[4] = {};
          load_rows(x, max(rows, 1), chunk, shift, scale, a, norm);
          UNROLL for (int i = 0; i < 4; i++) length[i] += tile ? 0 : norm[i];
        }
        if (chunk == 0) {
          UNROLL for (int g = 0; g < GROUPS; g++) {
            const float2 opening = ((const float2*)(stage + FRAGMENTS))[g * 4 + lane % 4];
            UNROLL for (int i = 0; i < 8; i++) score[i / 4][g][i % 4] = i % 2 ? opening.y : opening.x;
          }
        }
        UNROLL for (int s = 0; s < STEPS; s++) {
          UNROLL for (int g = 0; g < GROUPS; g += 2) {
            const uint4 b = stage[(s * GROUPS + g) * 16 + lane];
            UNROLL for (int m = 0; m < 2; m++) {
              mma(score[m][g], a[s][m], b.x, b.y);
              mma(score[m][g + 1], a[s][m], b.z, b.w);
            }
          }
        }
      }
      if (tile == 0) {
        UNROLL for (int i = 0; i < 4; i++) {
          length[i] += __shfl_xor_sync(WARP, length[i], 1);
          length[i] = rough_root(length[i] + __shfl_xor_sync(WARP, length[i], 2));
        }
      }
      unsigned bits[4] = {};
      UNROLL for (int i = 0; i < 4; i++) {
        float top = best[i];
        UNROLL for (int b = 0; b < 2 * GROUPS; b++) top = fmaxf(top, score[i / 2][b / 2][i % 2 * 2 + b % 2]);
        top = fmaxf(top, __shfl_xor_sync(WARP, top, 1));
        top = fmaxf(top, __shfl_xor_sync(WARP, top, 2));
        const float limit = cutoff(top, length[i]);
        if (best[i] <= limit) found[i] = 0, since[i] = tile;
        best[i] = top;
        UNROLL for (int b = 2 * GROUPS - 1; b >= 0; b--)
          bits[i] = push_sign(bits[i], limit - score[i / 2][b / 2][i % 2 * 2 + b % 2]);
        if (bits[i]) found[i] = found[i] ? SEVERAL : tile << 16 | (int)bits[i];
      }
      marks[tile * 32 + lane] = {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16};
    }

    // From here on, lane r holds row r's label. The top four bits of a vote count its marks.
    int label = 0, from = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      const int count = min(__popc(found[i] & 0xffff), 2);
      unsigned vote = count << 28;
      if (count == 1) vote |= marked_center(found[i] >> 16, lane % 4, __ffs(found[i]) - 1);
      vote += __shfl_xor_sync(WARP, vote, 1);
      vote += __shfl_xor_sync(WARP, vote, 2);
      vote = __shfl_sync(WARP, vote, lane % 8 * 4);
      const int tile = __shfl_sync(WARP, since[i], lane % 8 * 4);
      if (lane / 8 == i && lane < rows) label = vote >> 28 == 1 ? (int)vote & 0xfffffff : SEVERAL, from = tile;
    }
    __syncwarp();
    for (unsigned open = __ballot_sync(WARP, label == SEVERAL); open; open &= open - 1) {
      const int r = __ffs(open) - 1;
      const int settled =
          settle(x, r, (const unsigned short*)marks, __shfl_sync(WARP, from, r), tiles, high, low);
      if (lane == r) label = settled;
    }

    if (ASSIGN) {
      float own = 0;
#pragma unroll 4
      for (int r = 0; r < rows; r++) {
        const float distance = squared_distance(x + r * D, high, low, __shfl_sync(WARP, label, r));
        if (lane == r) own = distance;
      }
      if (lane < rows) labels[start + lane] = label, distances[start + lane] = own;
    } else {
      squares += rows == 32 ? add_rows(x, 32, label, high, gains, table, totals)
                            : add_rows(x, rows, label, high, gains, table, totals);
      if (lane < rows) atomicAdd(table + k * D + label, 1);
    }
  }
  await_copies();
  if (ASSIGN) return;

  squares = warp_sum(squares);
  if (lane == 0) inertia[thread_index() / 32] = squares;
  if (SHARED_TABLE) {
    __syncthreads();
    for (int i = threadIdx.x; i < cells; i += WARPS * 32) atomicAdd(totals + i, (u64)(i64)table[i]);
  }
}

// One warp per centre. Residuals were taken from `high`, so inertia is corrected for `low`.
KERNEL finish(i64 k, const int* table, const i64* totals, const double* gains, const float* high,
              const float* low, double* sums, double* counts, double* corrections) {
  const i64 center = thread_index() / 32;
  if (center >= k) return;
  const double count = totals[k * D + center] + table[k * D + center];
  double correction = 0;
  for (int j = threadIdx.x % 32; j < D; j += 32) {
    const i64 at = center * D + j;
    const double residual = (totals[at] + table[at]) / gains[j];
    sums[at] = residual + count * high[at];
    correction += low[at] * (count * low[at] - 2 * residual);
  }
  correction = warp_sum(correction);
  if (threadIdx.x % 32 == 0) counts[center] = count, corrections[center] = correction;
}
