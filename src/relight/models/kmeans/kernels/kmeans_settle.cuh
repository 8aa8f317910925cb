// Part of kmeans_tensor.cu: choosing in float32 among the centres that a row's scores left open.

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
