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

struct alignas(4 * WIDTH) Columns { float at[WIDTH]; };

#include "kmeans_scores.cuh"
#include "kmeans_settle.cuh"
#include "kmeans_sums.cuh"

// What the three kernels share. `table` and `totals` hold k * D residual sums and then k counts.
#define WORKSPACE                                                                                \
  uint4* __restrict__ stages, float* __restrict__ shift, float* __restrict__ gains, float* __restrict__ high, \
      float* __restrict__ low, float* __restrict__ levels, int* table, u64* totals, uint2* all_marks

// One warp per centre, padding included. Row k of `centers` holds each column's fixed-point gain.
// A float64 centre is split into `high` + `low`, and `levels` is `high` times the gain.
KERNEL prepare(const double* centers, i64 k, const float* origin, double scale, WORKSPACE) {
  const int center = thread_index() / 32, lane = threadIdx.x % 32, group = center % TILE / 8;
  uint4* tile = stages + (i64)(center / TILE) * CHUNKS * STAGE;
  float norm = 0;
  for (int column = lane; column < PADDED; column += 32) {
    float value = 0;
    if (center < k && column < D) {
      const i64 at = (i64)center * D + column;
      const double exact = centers[at];
      const float rounded = exact, gain = centers[k * D + column];
      high[at] = rounded, low[at] = exact - rounded, levels[at] = rounded * gain;
      value = (exact - origin[column]) * scale;
      if (center == 0) gains[column] = gain;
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

KERNEL __launch_bounds__(THREADS, BLOCKS)
scan(const float* __restrict__ all, i64 n, i64 k, double scale, WORKSPACE, double* inertia, int* labels,
     double* distances) {
  extern __shared__ uint4 shared[];
  const int lane = threadIdx.x % 32, warp = __shfl_sync(WARP, threadIdx.x / 32, 0);
  const int tiles = (k + TILE - 1) / TILE, cells = k * (D + 1);
  uint2* marks = all_marks + ((i64)blockIdx.x * WARPS + warp) * tiles * 32 + lane;
  if (RESIDENT) {
    float* near = (float*)(shared + tiles * CHUNKS * STAGE);
    for (int i = threadIdx.x; i < k * D; i += THREADS) near[i] = levels[i];
    levels = near, table = (int*)(near + k * D);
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
    squares += skip ? add_rows(x, skip, label, levels, gains, table, totals)
                    : add_rows(x, 0, label, levels, gains, table, totals);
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
KERNEL finish(i64 k, WORKSPACE, double* sums) {
  double *counts = sums + k * D, *corrections = counts + k;
  const i64 center = thread_index() / 32;
  if (center >= k) return;
  const double count = (i64)totals[k * D + center] + table[k * D + center];
  double correction = 0;
  for (int j = threadIdx.x % 32; j < D; j += 32) {
    const i64 at = center * D + j, cell = center * D + cell_of(j);
    const double residual = ((i64)totals[cell] + table[cell]) / (double)gains[j];
    sums[at] = residual + count * high[at];
    correction += low[at] * (count * low[at] - 2 * residual);
  }
  correction = warp_sum(correction);
  if (threadIdx.x % 32 == 0) counts[center] = count, corrections[center] = correction;
}
