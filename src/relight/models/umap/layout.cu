// A graph in CSR form, and a place of AXES floats for each of its rows. A launch reads one set of
// places and writes another, so the order in which threads run changes nothing.

constexpr int LANES = 8;         // that average one row's neighbours
constexpr int MOST_LINKS = 256;  // of a row in one epoch: each move undoes most of the earlier ones
constexpr int STRANGERS = 5;     // random rows that push, for each link that pulls

// One step of averaging among neighbours, with momentum. It overwrites the places `before`.
KERNEL average(const int* starts, const int* ends, const float* weights, i64 n, double momentum,
               const float* places, float* before) {
  const i64 row = min(thread_index() / LANES, n - 1);
  float total = 0, sum[AXES] = {};
  for (i64 link = starts[row] + (i64)(threadIdx.x % LANES); link < starts[row + 1]; link += LANES) {
    total += weights[link];
    UNROLL for (int axis = 0; axis < AXES; axis++) sum[axis] += weights[link] * places[(i64)ends[link] * AXES + axis];
  }
  UNROLL for (int step = LANES / 2; step; step /= 2) {
    total += __shfl_xor_sync(WARP, total, step);
    UNROLL for (int axis = 0; axis < AXES; axis++) sum[axis] += __shfl_xor_sync(WARP, sum[axis], step);
  }
  if (thread_index() != row * LANES) return;
  UNROLL for (int axis = 0; axis < AXES; axis++) {
    // A row counts too, or the two sides of a lattice would swap for ever.
    const float mean = (places[row * AXES + axis] + 3 * sum[axis] / total) / 4;
    before[row * AXES + axis] = mean + (float)momentum * (mean - before[row * AXES + axis]);
  }
}

INLINE u64 scramble(u64 x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ x >> 27) * 0x94D049BB133111EBull;
  return x ^ x >> 31;
}

INLINE i64 draw_below(u64& state, i64 count) {
  state = state * 6364136223846793005ull + 1442695040888963407ull;
  return (state >> 32) * count >> 32;
}

INLINE float squared_distance(const float (&one)[AXES], const float (&other)[AXES]) {
  float sum = 1e-20f;
  UNROLL for (int axis = 0; axis < AXES; axis++) sum += (one[axis] - other[axis]) * (one[axis] - other[axis]);
  return sum;
}

INLINE float clip(float gradient) { return fminf(fmaxf(gradient, -4), 4); }

INLINE void read(float (&place)[AXES], const float* places, i64 row) {
  UNROLL for (int axis = 0; axis < AXES; axis++) place[axis] = places[row * AXES + axis];
}

// The neighbour comes closer too, as its own thread will bring about.
INLINE void pull(float (&own)[AXES], float (&neighbor)[AXES], float a, float b, float rate) {
  const float square = squared_distance(own, neighbor), power = a * __powf(square, b);
  const float force = __fdividef(2 * b * power, square * (power + 1));
  UNROLL for (int axis = 0; axis < AXES; axis++) {
    const float move = rate * clip(force * (neighbor[axis] - own[axis]));
    own[axis] += move, neighbor[axis] -= move;
  }
}

INLINE void push(float (&own)[AXES], const float (&stranger)[AXES], float a, float b, float strength, float rate) {
  const float square = squared_distance(own, stranger);
  const float force = __fdividef(2 * b * strength, (0.001f + square) * (a * __powf(square, b) + 1));
  UNROLL for (int axis = 0; axis < AXES; axis++) own[axis] += rate * clip(force * (own[axis] - stranger[axis]));
}

// One epoch of UMAP's descent, with a thread for each row. A link's weight is the share of the
// epochs in which it acts. `a` and `b` are those of UMAP's curve.
KERNEL __launch_bounds__(128)
descend(const int* starts, const int* ends, const float* weights, i64 n, i64 epoch, i64 seed, double a, double b,
        double strength, double rate, const float* places, float* next) {
  const i64 row = thread_index();
  if (row >= n) return;
  u64 random = scramble(scramble(scramble(seed) + epoch) + row);
  const int first = starts[row], links = starts[row + 1] - first;
  float own[AXES], neighbor[AXES], stranger[AXES];
  read(own, places, row);
  int at = draw_below(random, links);
  for (int left = min(links, MOST_LINKS); left; left--, at = at + 1 < links ? at + 1 : 0) {
    const float weight = weights[first + at];
    if (floorf((epoch + 1) * weight) == floorf(epoch * weight)) continue;
    read(neighbor, places, ends[first + at]);
    pull(own, neighbor, a, b, rate);
#pragma unroll(AXES <= 4 ? STRANGERS : 1)
    for (int drawn = 0; drawn < STRANGERS; drawn++) {
      const i64 other = draw_below(random, n);
      read(stranger, places, other);
      if (other != row) push(own, stranger, a, b, strength, rate);
    }
    pull(own, neighbor, a, b, rate);  // For the same link, seen from its other end.
  }
  UNROLL for (int axis = 0; axis < AXES; axis++) next[row * AXES + axis] = own[axis];
}
