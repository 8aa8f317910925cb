// Lloyd's step for so few centres (K) and columns (D) that each thread keeps all sums in registers.
// With ASSIGN, it writes labels and distances instead.

constexpr int THREADS = 256;
constexpr int ROWS = D < 16 ? 16 / D : 1;  // loaded together, to keep memory busy
constexpr int TOTALS = K * (D + 1) + 1;    // per centre, D residual sums and a count; then inertia

// A float64 centre is high + low, so differences keep their precision far from the origin.
struct Centers { float high[K][D], low[K][D]; };

KERNEL __launch_bounds__(THREADS)
scan(const float* __restrict__ x, i64 n, const Centers centers, double* partial, int* labels,
     double* distances) {
  float totals[TOTALS] = {};
  const i64 stride = (i64)gridDim.x * THREADS * ROWS;
  for (i64 first = (i64)blockIdx.x * THREADS * ROWS + threadIdx.x; first < n; first += stride) {
    float values[ROWS][D];
    UNROLL for (int r = 0; r < ROWS; r++) {
      const i64 row = first + r * THREADS;
      UNROLL for (int j = 0; j < D; j++) values[r][j] = row < n ? x[row * D + j] : 0;
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
      const i64 row = first + r * THREADS;
      if (row >= n) break;
      float residual[K][D], nearest = infinity();
      int label = 0;
      UNROLL for (int c = 0; c < K; c++) {
        float distance = 0;
        UNROLL for (int j = 0; j < D; j++) {
          residual[c][j] = values[r][j] - centers.high[c][j] - centers.low[c][j];
          distance = fmaf(residual[c][j], residual[c][j], distance);
        }
        if (distance < nearest) nearest = distance, label = c;
      }
      if (ASSIGN) {
        labels[row] = label;
        distances[row] = nearest;
        continue;
      }
      totals[TOTALS - 1] += nearest;
      UNROLL for (int c = 0; c < K; c++) {
        const float member = c == label;
        UNROLL for (int j = 0; j < D; j++) totals[c * (D + 1) + j] += member * residual[c][j];
        totals[c * (D + 1) + D] += member;
      }
    }
  }
  if (ASSIGN) return;

  __shared__ double by_warp[THREADS / 32][TOTALS];
  UNROLL for (int i = 0; i < TOTALS; i++) {
    const double total = warp_sum((double)totals[i]);
    if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32][i] = total;
  }
  __syncthreads();
  if (threadIdx.x < TOTALS) {
    double total = 0;
    for (int warp = 0; warp < THREADS / 32; warp++) total += by_warp[warp][threadIdx.x];
    partial[blockIdx.x * TOTALS + threadIdx.x] = total;
  }
}
