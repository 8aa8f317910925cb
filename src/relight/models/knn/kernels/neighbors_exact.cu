// Measures marked pairs in float64, and keeps each query's best. QUERY and ROW are the input types.
// A pair's arithmetic depends on nothing but its two rows, so shards and filters cannot change it.

// One warp per row: what makes it a unit vector, or 0 for a row of zeros.
KERNEL weigh(const ROW* x, i64 n, i64 d, double* weights) {
  const i64 row = thread_index() / 32;
  if (row >= n) return;
  double sum = 0;
  for (i64 j = threadIdx.x % 32; j < d; j += 32) sum = fma((double)x[row * d + j], (double)x[row * d + j], sum);
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) weights[row] = sum > 0 ? 1 / sqrt(sum) : 0;
}

// One bit for each score that is not below its query's limit. `width` is a multiple of the block's size.
KERNEL mark(const ROW* scores, i64 width, const double* limits, unsigned* marks) {
  const unsigned bits = __ballot_sync(WARP, !(scores[thread_index()] < limits[thread_index() / width]));
  if (threadIdx.x % 32 == 0) marks[thread_index() / 32] = bits;
}

INLINE double measure(const QUERY* __restrict__ query, double query_weight, const ROW* __restrict__ row,
                      double row_weight, int d) {
  if (COSINE && (query_weight == 0 || row_weight == 0)) return 1;
  double sum = 0;
#pragma unroll 8
  for (int j = threadIdx.x % 32; j < d; j += 32) {
    const double gap = COSINE ? __dmul_rn(query[j], query_weight) - __dmul_rn(row[j], row_weight)
                              : (double)query[j] - (double)row[j];
    sum = fma(gap, gap, sum);
  }
  sum = warp_sum(sum);
  return COSINE ? sum / 2 : sqrt(sum);
}

INLINE bool before(double distance, i64 index, double other_distance, i64 other_index) {
  return distance < other_distance || (distance == other_distance && index < other_index);
}

// Shifts the worse entries of a sorted list along, 32 at a time from its end.
INLINE void insert(double* distances, i64* indices, int k, double distance, i64 index) {
  for (int top = k - 1; top >= 0; top -= 32) {
    const int slot = top - (int)threadIdx.x % 32;
    const bool moves = slot >= 0 && before(distance, index, distances[slot], indices[slot]);
    double new_distance = distance;
    i64 new_index = index;
    if (moves && slot && before(distance, index, distances[slot - 1], indices[slot - 1]))
      new_distance = distances[slot - 1], new_index = indices[slot - 1];
    const bool all_move = __ballot_sync(WARP, moves) == WARP;
    __syncwarp();
    if (moves) distances[slot] = new_distance, indices[slot] = new_index;
    __syncwarp();
    if (!all_move) break;
  }
}

// One warp per chosen query. Bit b of its marks stands for row order[b]; bits `start` to `stop` count.
KERNEL __launch_bounds__(128)
settle(const QUERY* queries, const double* query_weights, const i64* chosen, i64 count, i64 d, const ROW* rows,
       const double* row_weights, const i64* positions, const i64* order, const uint4* marks, i64 width,
       i64 start, i64 stop, i64 k, double* all_distances, i64* all_indices, double* radii, u64* measured) {
  const i64 slot = thread_index() / 32;
  if (slot >= count) return;
  const i64 q = chosen ? chosen[slot] : slot;
  const int lane = threadIdx.x % 32, words = width / 128;
  double* distances = all_distances + q * k;
  i64* indices = all_indices + q * k;
  double worst = distances[k - 1];
  i64 worst_index = indices[k - 1];
  u64 pairs = 0;
  for (int first = 0; first < words; first += 32) {
    const uint4 word = first + lane < words ? marks[slot * words + first + lane] : uint4{};
    u64 low = (u64)word.y << 32 | word.x, high = (u64)word.w << 32 | word.z;
    while (__ballot_sync(WARP, low || high)) {
      // Each lane looks up one of its marks; then the warp measures them in turn.
      const int bit = (first + lane) * 128 + (low ? __ffsll(low) - 1 : 63 + __ffsll(high));
      const bool wanted = (low || high) && bit >= start && bit < stop;
      if (low) low &= low - 1; else high &= high - 1;
      const i64 own_row = wanted ? order[bit] : 0, own_index = wanted ? positions[own_row] : 0;
      for (unsigned open = __ballot_sync(WARP, wanted); open; open &= open - 1) {
        const i64 row = __shfl_sync(WARP, own_row, __ffs(open) - 1);
        const i64 index = __shfl_sync(WARP, own_index, __ffs(open) - 1);
        if (!before(0, index, worst, worst_index)) continue;  // one more duplicate
        const double distance =
            measure(queries + q * d, COSINE ? query_weights[q] : 1, rows + row * d, COSINE ? row_weights[row] : 1, d);
        pairs++;
        if (!before(distance, index, worst, worst_index)) continue;
        insert(distances, indices, k, distance, index);
        worst = distances[k - 1], worst_index = indices[k - 1];
      }
    }
  }
  if (lane || !pairs) return;
  radii[q] = (COSINE ? sqrt(2 * worst) : worst) * (1 + 1e-10);
  if (measured) atomicAdd(measured, pairs);
}
