// Lloyd's step in one pass over float32 rows of D columns, for any number of centres.
//
// A warp takes 32 rows at a time: lane 4 g + t holds a quarter of rows g, 8 + g, 16 + g and 24 + g.
// Tensor cores score them in float16 against TILE centres at a time, and every centre that an error
// bound cannot rule out is marked. Rows with several marks are settled in float32. Residuals are
// then added up as integers, whose sum does not depend on their order.
//
// STEPS: 16-column steps that a warp holds in registers. RESIDENT: all centres and their sums fit in
// shared memory. HOPPER: use wgmma. ASSIGN: write labels and distances, not sums.

constexpr int THREADS = WARPS * 32;
constexpr int CHUNKS = (D + 16 * STEPS - 1) / (16 * STEPS), PADDED = CHUNKS * STEPS * 16;
constexpr int GROUPS = TILE / 8;
// One chunk of one tile, in 16-byte words: 8 x 8 blocks of float16, then the centres' opening scores.
constexpr int FRAGMENTS = STEPS * GROUPS * 16, STAGE = FRAGMENTS + GROUPS * 4;
// The columns that a lane adds up at once.
constexpr int WIDTH = D % 128 == 0 ? 4 : D % 64 == 0 ? 2 : 1;
constexpr int SEVERAL = -1;

typedef unsigned Rows[STEPS][2][4];
typedef float Scores[2][GROUPS][4];
struct alignas(4 * WIDTH) Columns { float at[WIDTH]; };

#define GROUP(g) "+f"(score[m][g][0]), "+f"(score[m][g][1]), "+f"(score[m][g][2]), "+f"(score[m][g][3])
#define ROWS "r"(a[s][m][0]), "r"(a[s][m][1]), "r"(a[s][m][2]), "r"(a[s][m][3])
#define ALL_GROUPS GROUP(0), GROUP(1), GROUP(2), GROUP(3), GROUP(4), GROUP(5), GROUP(6), GROUP(7)

INLINE void multiply(Scores& score, const Rows& a, const uint4* stage) {
#if HOPPER
  constexpr u64 LAYOUT = 16ull << 32 | 8ull << 16;  // 256 bytes to the next centres, 128 to the next columns
  UNROLL for (int m = 0; m < 2; m++) asm volatile("" : ALL_GROUPS::"memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  UNROLL for (int s = 0; s < STEPS; s++)
    UNROLL for (int m = 0; m < 2; m++)
      asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" TEN() TEN(1) TEN(2)
                   "%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
                   : ALL_GROUPS : ROWS, "l"(LAYOUT | (shared_address(stage) % 0x40000 / 16 + s * GROUPS * 16)));
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  UNROLL for (int m = 0; m < 2; m++) asm volatile("" : ALL_GROUPS::"memory");
#else
  UNROLL for (int s = 0; s < STEPS; s++)
    UNROLL for (int g = 0; g < GROUPS; g += 2) {
      unsigned b[4];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                   : "r"(shared_address(stage + (s * GROUPS + g) * 16 + threadIdx.x % 32)) : "memory");
      UNROLL for (int m = 0; m < 2; m++)
        UNROLL for (int h = 0; h < 2; h++)
          asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
              : GROUP(g + h) : ROWS, "r"(b[2 * h]), "r"(b[2 * h + 1]));
    }
#endif
}

INLINE void copy_async(uint4* to, const uint4* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
}

INLINE void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
#if HOPPER
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

INLINE void prefetch(const float* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

INLINE float rough_root(float value) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

INLINE void fetch(uint4* to, const uint4* from) {
  to += threadIdx.x, from += threadIdx.x;
  UNROLL for (int i = 0; i < STAGE; i += THREADS)
    if (i + THREADS <= STAGE || i + threadIdx.x < STAGE) copy_async(to + i, from + i);
}

// One warp per centre, padding included. Splits a float64 centre into `high` + `low`, and clears its sums.
KERNEL prepare(const double* centers, i64 k, const float* origin, double scale, uint4* stages, float* shift,
               float* high, float* low, int* table, u64* totals) {
  const int center = thread_index() / 32, lane = threadIdx.x % 32, group = center % TILE / 8;
  uint4* tile = stages + (i64)(center / TILE) * CHUNKS * STAGE;
  float norm = 0;
  for (int column = lane; column < PADDED; column += 32) {
    float value = 0;
    if (center < k && column < D) {
      const i64 at = (i64)center * D + column;
      high[at] = centers[at];
      low[at] = centers[at] - high[at];
      value = (centers[at] - origin[column]) * scale;
      table[at] = totals[at] = 0;
    }
    if (center == 0) shift[column] = column < D ? -origin[column] * scale : 0;
    // Columns are shuffled within a step so that a lane can load its share of a row as one float4.
    const unsigned short half = to_halves(value, 0);
    const int step = column / 16, block = (step % STEPS * GROUPS + group) * 2 + column % 4 / 2;
    ((unsigned short*)(tile + step / STEPS * STAGE + block * 8 + center % 8))[column % 16 / 4 * 2 + column % 2] = half;
    norm = fmaf(from_half(half), from_half(half), norm);
  }
  if (center < k) table[k * D + center] = totals[k * D + center] = 0;
  norm = warp_sum(norm);
  if (lane < 2)
    ((float*)(tile + FRAGMENTS + center % TILE / 2))[2 * lane + center % 2] = center < k ? -norm / 2 : -1e30f;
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

INLINE void load_rows(const float* __restrict__ x, int chunk, const float* __restrict__ shift,
                      float scale, Rows& a, float (&norm)[4]) {
  const int lane = threadIdx.x % 32;
  x += lane / 4 * D;
  UNROLL for (int s = 0; s < STEPS; s++) {
    const int column = (chunk * STEPS + s) * 16 + lane % 4 * 4;
    const float4 by = *(const float4*)(shift + column);
    UNROLL for (int i = 0; i < 4; i++) {
      float4 v = load_four(x + 8 * i * D, column);
      v = {fmaf(v.x, scale, by.x), fmaf(v.y, scale, by.y), fmaf(v.z, scale, by.z), fmaf(v.w, scale, by.w)};
      norm[i] = fmaf(v.x, v.x, fmaf(v.y, v.y, fmaf(v.z, v.z, fmaf(v.w, v.w, norm[i]))));
      a[s][i / 2][i % 2] = to_halves(v.x, v.y);
      a[s][i / 2][i % 2 + 2] = to_halves(v.z, v.w);
    }
  }
}

template <class T> INLINE T across_quad(T value, int step) { return __shfl_xor_sync(WARP, value, step); }
INLINE float quad_sum(float value) { return value += across_quad(value, 1), value + across_quad(value, 2); }

// A lane's marks for one row: the tile, the lane's place in its quad, and a bit for each centre.
INLINE int finding(int tile, unsigned bits) { return tile << 18 | threadIdx.x % 4 << 16 | bits; }
INLINE int combine(int one, int other) { return one && other ? SEVERAL : one | other; }
INLINE int first_center(int found) {
  const int bit = __ffs(found) - 1;
  return (found >> 18) * TILE + bit / 2 * 8 + (found >> 16) % 4 * 2 + bit % 2;
}

// Indexing an array with a variable would move it out of registers.
template <class T> INLINE T pick(const T (&four)[4], int i) {
  return i < 2 ? (i ? four[1] : four[0]) : (i == 2 ? four[2] : four[3]);
}

INLINE void keep_nearer(float& nearest, int& label, float distance, int center) {
  if (distance < nearest || (distance == nearest && center < label)) nearest = distance, label = center;
}

// The nearest of the centres that the lanes have found for one row, measured by the whole warp.
INLINE int settle_one(const float* row, int found, const float* high, const float* low) {
  float nearest = infinity();
  int label = 0;
  while (const unsigned holders = __ballot_sync(WARP, found & 0xffff)) {
    const int lane = threadIdx.x % 32, holder = 31 - __clz(holders);
    const int center = first_center(__shfl_sync(WARP, found, holder));
    if (lane == holder) found &= found - 1;
    float sum = 0;
#pragma unroll 4
    for (int base = 0; base < D; base += 32 * WIDTH) {
      const int j = base + lane * WIDTH, at = center * D + j;
      if (D % 32 && j >= D) break;
      const Columns v = *(const Columns*)(row + j), h = *(const Columns*)(high + at), l = *(const Columns*)(low + at);
      UNROLL for (int e = 0; e < WIDTH; e++) {
        const float residual = v.at[e] - h.at[e] - l.at[e];
        sum = fmaf(residual, residual, sum);
      }
    }
    keep_nearer(nearest, label, warp_sum(sum), center);
  }
  return label;
}

// Each quad measures its own row against its own centre.
INLINE float squared_distance(const float* __restrict__ row, const float* __restrict__ high,
                              const float* __restrict__ low, int center) {
  float sum = 0;
  if (center >= 0) {
    high += center * D, low += center * D;
#pragma unroll 8
    for (int base = 0; base < D; base += 16) {
      const int j = base + threadIdx.x % 4 * 4;
      const float4 v = load_four(row, j), h = load_four(high, j), l = load_four(low, j);
      const float4 r = {v.x - h.x - l.x, v.y - h.y - l.y, v.z - h.z - l.z, v.w - h.w - l.w};
      sum += fmaf(r.x, r.x, fmaf(r.y, r.y, fmaf(r.z, r.z, r.w * r.w)));
    }
  }
  return quad_sum(sum);
}

// The nearest marked centre of each quad's row. Bit b of `live` stands for tiles b, b + 32, ...
INLINE int settle_eight(const float* row, const unsigned short* marks, unsigned live, int tiles,
                        const float* high, const float* low) {
  float nearest = infinity();
  int label = 0, tile = tiles;
  unsigned bits = 0;
  while (true) {
    while (!bits && (tile + 32 < tiles || live)) {
      if ((tile += 32) >= tiles) tile = __ffs(live) - 1, live &= live - 1;
      bits = marks[tile * 128];
    }
    const int own = bits ? first_center(finding(tile, bits)) : -1;
    int center = max(own, across_quad(own, 1));
    center = max(center, across_quad(center, 2));
    if (!__ballot_sync(WARP, center >= 0)) return label;
    if (own == center) bits &= bits - 1;
    const float distance = squared_distance(row, high, low, center);
    if (center >= 0) keep_nearer(nearest, label, distance, center);
  }
}

// Where a column's sum lies among its centre's cells: a warp's atomics then touch consecutive ones.
INLINE int cell_of(int column) { return column - column % (32 * WIDTH) + column % WIDTH * 32 + column / WIDTH % 32; }

// Adds each row's residual to its centre in fixed point; returns this lane's share of the squares.
// An int32 cell that wraps round carries into `totals`.
INLINE float add_rows(const float* __restrict__ x, int skip, int label, const float* __restrict__ high,
                      const double* __restrict__ gains, int* table, u64* totals) {
  constexpr int BATCH = WIDTH == 4 ? 8 : 16;  // rows in flight
  const unsigned lane = threadIdx.x % 32;
  float squares = 0;
  for (unsigned base = 0; base < D; base += 32 * WIDTH) {
    const bool inside = D % 32 == 0 || base + lane < D;
    const unsigned column = inside ? base + lane * WIDTH : 0;
    float gain[WIDTH];
    UNROLL for (int e = 0; e < WIDTH; e++) gain[e] = gains[column + e];
#pragma unroll 1
    for (int first = 0; first < 32; first += BATCH) {
      const float* values = x + first * D + column;
      unsigned offset[BATCH];
      int added[BATCH][WIDTH], before[BATCH][WIDTH], wrapped = 0;
      UNROLL for (int r = 0; r < BATCH; r++) offset[r] = __shfl_sync(WARP, label * D, first / 8 + r % 8 * 4 + r / 8);
      if (!inside) continue;
      UNROLL for (int r = 0; r < BATCH; r++) {
        const Columns center = *(const Columns*)(high + column + offset[r]);
        const Columns row = skip == 0 || first + r >= skip ? *(const Columns*)(values + r * D) : center;
        UNROLL for (int e = 0; e < WIDTH; e++) {
          const float residual = row.at[e] - center.at[e];
          squares = fmaf(residual, residual, squares);
          added[r][e] = __float2int_rn(residual * gain[e]);
        }
      }
      UNROLL for (int r = 0; r < BATCH; r++)
        UNROLL for (int e = 0; e < WIDTH; e++)
          before[r][e] = atomicAdd(table + base + lane + offset[r] + 32 * e, added[r][e]);
      UNROLL for (int r = 0; r < BATCH; r++)
        UNROLL for (int e = 0; e < WIDTH; e++) {
          const int after = (unsigned)before[r][e] + (unsigned)added[r][e];
          wrapped |= before[r][e] = (before[r][e] ^ after) & (added[r][e] ^ after);
        }
      if (wrapped >= 0) continue;
      UNROLL for (int r = 0; r < BATCH; r++)
        UNROLL for (int e = 0; e < WIDTH; e++)
          if (before[r][e] < 0)
            atomicAdd(totals + base + lane + offset[r] + 32 * e, added[r][e] < 0 ? -(1ull << 32) : 1ull << 32);
    }
  }
  return squares;
}

// `table` and `totals` hold k * D residual sums and then k counts.
KERNEL __launch_bounds__(THREADS, BLOCKS)
scan(const float* __restrict__ all, i64 n, i64 k, const uint4* __restrict__ stages,
     const float* __restrict__ shift, double scale, const float* __restrict__ high,
     const float* __restrict__ low, uint2* all_marks, const double* __restrict__ gains, int* table,
     u64* totals, double* inertia, int* labels, double* distances) {
  extern __shared__ uint4 shared[];
  const int lane = threadIdx.x % 32, warp = __shfl_sync(WARP, threadIdx.x / 32, 0);
  const int tiles = (k + TILE - 1) / TILE, cells = k * (D + 1);
  uint2* marks = all_marks + ((i64)blockIdx.x * WARPS + warp) * tiles * 32 + lane;
  if (RESIDENT) {
    float* near = (float*)(shared + tiles * CHUNKS * STAGE);
    for (int i = threadIdx.x; i < k * D; i += THREADS) near[i] = high[i];
    high = near, table = (int*)(near + k * D);
    for (int i = threadIdx.x; i < cells; i += THREADS) table[i] = 0;
  }
  for (int i = 0; i < (RESIDENT ? tiles * CHUNKS : 1); i++) fetch(shared + i * STAGE, stages + i * STAGE);
  await_copies();
  __syncthreads();

  double squares = 0;
  int buffer = 0;
  for (unsigned batch = blockIdx.x * THREADS; batch < (unsigned)n; batch += gridDim.x * THREADS) {
    // A warp at the end, or past it, takes the last 32 rows and skips those that are not its own.
    const unsigned start = min(batch + warp * 32, (unsigned)n - 32);
    const int skip = batch + warp * 32 - start;
    const float* x = all + (u64)start * D;

    Rows a;
    float length[4] = {}, best[4] = {-1e30f, -1e30f, -1e30f, -1e30f};
    int found[4] = {};
    unsigned live[4] = {};
    if (CHUNKS == 1) load_rows(x, 0, shift, scale, a, length);
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      Scores score;
#pragma unroll 1
      for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const int step = tile * CHUNKS + chunk;
        const uint4* stage = shared + (RESIDENT ? step : buffer) * STAGE;
        if (CHUNKS > 1) {
          float norm[4] = {};
          load_rows(x, chunk, shift, scale, a, norm);
          UNROLL for (int i = 0; i < 4; i++) length[i] += tile ? 0 : norm[i];
        }
        if (!RESIDENT) {
          await_copies();
          __syncthreads();
          buffer ^= 1;
          fetch(shared + buffer * STAGE, stages + (step + 1 < tiles * CHUNKS ? step + 1 : 0) * STAGE);
        }
        if (chunk == 0)
          UNROLL for (int g = 0; g < GROUPS; g++) {
            const float4 opening = ((const float4*)(stage + FRAGMENTS))[g * 4 + lane % 4];
            UNROLL for (int m = 0; m < 2; m++)
              score[m][g][0] = opening.x, score[m][g][1] = opening.y, score[m][g][2] = opening.z, score[m][g][3] = opening.w;
          }
        multiply(score, a, stage);
      }
      if (tile == 0) UNROLL for (int i = 0; i < 4; i++) length[i] = rough_root(quad_sum(length[i]));
      unsigned bits[4] = {};
      UNROLL for (int i = 0; i < 4; i++) {
        float top = best[i];
        UNROLL for (int b = 0; b < 2 * GROUPS; b++) top = fmaxf(top, score[i / 2][b / 2][i % 2 * 2 + b % 2]);
        top = fmaxf(top, across_quad(top, 1));
        top = fmaxf(top, across_quad(top, 2));
        const float limit = cutoff(top, length[i]);
        if (best[i] <= limit) found[i] = live[i] = 0;
        best[i] = top;
        UNROLL for (int b = 2 * GROUPS - 1; b >= 0; b--)
          bits[i] = push_sign(bits[i], limit - score[i / 2][b / 2][i % 2 * 2 + b % 2]);
        if (bits[i]) found[i] = found[i] ? SEVERAL : finding(tile, bits[i]), live[i] |= 1u << tile % 32;
      }
      marks[tile * 32] = {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16};
    }
    if (RESIDENT && CHUNKS == 1 && start + gridDim.x * THREADS + 32 <= (unsigned)n)
      UNROLL for (int j = 0; j < D; j += 32) prefetch(x + (gridDim.x * THREADS + lane) * D + j);

    // From here on, lane 4 g + t answers for row 8 t + g.
    const bool odd = lane % 2, upper = lane % 4 / 2;
    const int of_lower = combine(odd ? found[1] : found[0], across_quad(odd ? found[0] : found[1], 1));
    const int of_upper = combine(odd ? found[3] : found[2], across_quad(odd ? found[2] : found[3], 1));
    const int own = combine(upper ? of_upper : of_lower, across_quad(upper ? of_lower : of_upper, 2));
    const int own_row = lane % 4 * 8 + lane / 4;
    int label = first_center(own);
    unsigned open = __ballot_sync(WARP, own & (own - 1) & 0xffff);
    // A few doubtful rows are settled one by one, and many by the eight.
    for (unsigned few = __popc(open) <= 6 ? open : 0; few; few &= few - 1) {
      const int holder = __ffs(few) - 1, i = holder % 4;
      const int marked = lane / 4 == holder / 4 ? pick(found, i) : 0;
      if (__ballot_sync(WARP, marked == SEVERAL)) continue;
      const int settled = settle_one(x + (8 * i + holder / 4) * D, marked, high, low);
      if (lane == holder) label = settled;
      open ^= 1u << holder;
    }
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < 4 && (ASSIGN || open); i++) {
      const float* row = x + (8 * i + lane / 4) * D;
      if (open >> i & 0x11111111) {
        const bool doubted = open >> (lane / 4 * 4 + i) & 1;
        const int settled =
            settle_eight(row, (const unsigned short*)marks + i, doubted ? pick(live, i) : 0, tiles, high, low);
        if (doubted && lane % 4 == i) label = settled;
      }
      if (ASSIGN) {
        const float distance = squared_distance(row, high, low, __shfl_sync(WARP, label, lane / 4 * 4 + i));
        if (lane % 4 == i && own_row >= skip) labels[start + own_row] = label, distances[start + own_row] = distance;
      }
    }
    if (ASSIGN) continue;
    squares += skip ? add_rows(x, skip, label, high, gains, table, totals)
                    : add_rows(x, 0, label, high, gains, table, totals);
    if (own_row >= skip) atomicAdd(table + k * D + label, 1);
  }
  await_copies();
  if (ASSIGN) return;

  squares = warp_sum(squares);
  if (lane == 0) inertia[thread_index() / 32] = squares;
  if (RESIDENT) {
    __syncthreads();
    for (int i = threadIdx.x; i < cells; i += THREADS) atomicAdd(totals + i, (u64)(i64)table[i]);
  }
}

// One warp per centre. Residuals were taken from `high`, so inertia is corrected for `low`.
KERNEL finish(i64 k, const double* gains, const int* table, const i64* totals, const float* high,
              const float* low, double* sums) {
  double *counts = sums + k * D, *corrections = counts + k;
  const i64 center = thread_index() / 32;
  if (center >= k) return;
  const double count = totals[k * D + center] + table[k * D + center];
  double correction = 0;
  for (int j = threadIdx.x % 32; j < D; j += 32) {
    const i64 at = center * D + j, cell = center * D + cell_of(j);
    const double residual = (totals[cell] + table[cell]) / gains[j];
    sums[at] = residual + count * high[at];
    correction += low[at] * (count * low[at] - 2 * residual);
  }
  correction = warp_sum(correction);
  if (threadIdx.x % 32 == 0) counts[center] = count, corrections[center] = correction;
}
