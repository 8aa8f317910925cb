// Marks, one bit a pair, the reference rows that may lie within each query's radius.
//
// Rows are centred, scaled and rounded to float16, and the length of each row's rounding error is
// kept. By the triangle inequality those lengths bound how far a distance can have moved.

constexpr int QUERIES = 128, ROWS = 256;  // one block's tile of pairs
constexpr int SLICE = 128 * 64 * 2;       // bytes: 128 rows of 64 columns, swizzled as wgmma reads them
constexpr int STAGE = 3 * SLICE + ROWS * 4, STAGES = 4;
constexpr int BAND = 32;  // query tiles that run together, and so stay in L2

// One warp per slot, for `n` rows in any `order`. References take the slots that make the bits of
// the accumulator layout come out in order. `norms` gets half the squared norm, rounded down by all
// that the sums can lose.
template <class T>
INLINE void pack(const T* x, i64 n, i64 d, const i64* order, i64 references, const double* weights,
                 const double* origin, double scale, unsigned* packed, float* norms, float* errors) {
  const i64 slot = thread_index() / 32, chunks = (d + 63) / 64;
  const int lane = threadIdx.x % 32, within = slot % ROWS;
  const i64 rank = references ? slot - within + within % 8 / 2 * 64 + within / 8 * 2 + within % 2 : slot;
  const i64 row = order && rank < n ? order[rank] : rank;
  const double weight = weights && rank < n ? weights[row] : 1;
  float norm = 0, error = 0;
#pragma unroll 4
  for (i64 chunk = 0; chunk < chunks; chunk++) {
    unsigned pair = 0;
    UNROLL for (int e = 0; e < 2; e++) {
      const i64 j = chunk * 64 + lane * 2 + e;
      const float value = rank < n && j < d ? (__dmul_rn(x[row * d + j], weight) - origin[j]) * scale : 0;
      const unsigned half = to_halves(fminf(fmaxf(value, -65504), 65504), 0);
      const float rounded = from_half(half), lost = fabsf(value - rounded) + fabsf(value) * 0x1p-23f;
      norm = fmaf(rounded, rounded, norm);
      error = fmaf(lost, lost, error);
      pair |= half << 16 * e;
    }
    packed[((slot / 128 * chunks + chunk) * 128 + slot % 128) * 32 + (lane ^ slot % 8 * 4)] = pair;
  }
  norm = warp_sum(norm), error = warp_sum(error);
  if (lane) return;
  // A 16-column step of the tensor cores truncates by less than 2^-20 of |q| |r|.
  norms[slot] = norm * (1 - (chunks * 4.25f + 2) * 0x1p-20f) / 2;
  errors[slot] = sqrtf(error) * 1.01f + 0x1p-40f;
}

#define PACK(T)                                                                                      \
  KERNEL pack_##T(const T* x, i64 n, i64 d, const i64* order, i64 references, const double* weights, \
                  const double* origin, double scale, unsigned* packed, float* norms, float* errors) { \
    pack(x, n, d, order, references, weights, origin, scale, packed, norms, errors);                 \
  }
PACK(float)
PACK(double)

INLINE void init_barrier(unsigned barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count));
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void await(unsigned barrier, int parity) {
  asm volatile("{ .reg .pred done;\n"
               "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra AGAIN; }" ::"r"(barrier), "r"(parity) : "memory");
}

INLINE void copy(unsigned to, const void* from, int bytes, unsigned barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

#define FOUR(i) "+f"(dot[i]), "+f"(dot[i + 1]), "+f"(dot[i + 2]), "+f"(dot[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define DOTS SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), SIXTEEN(112)

// Starts 64 queries times 256 rows over 64 columns.
INLINE void multiply(float (&dot)[128], unsigned queries, unsigned rows, bool add) {
  constexpr u64 LAYOUT = 1ull << 62 | 64ull << 32 | 1ull << 16;  // 128-byte swizzle, 1024 bytes per 8 rows
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  UNROLL for (int step = 0; step < 4; step++)
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
                 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)
                 "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, add, 1, 1, 0, 0; }"
                 : DOTS
                 : "l"(LAYOUT | (queries % 0x40000 / 16 + 2 * step)),
                   "l"(LAYOUT | (rows % 0x40000 / 16 + 2 * step)), "r"((int)(add || step)));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

INLINE void await_previous_product() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

INLINE void await_products(float (&dot)[128]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : DOTS::"memory");
}

INLINE int2 locate(int item, int query_tiles, int row_tiles) {
  const int first = item / (BAND * row_tiles) * BAND, rest = item % (BAND * row_tiles);
  const int height = min(BAND, query_tiles - first);
  return {first + rest % height, rest / height};
}

// Eight warps multiply; the ninth keeps their shared memory filled. `marks` is [query][row / 64].
KERNEL __launch_bounds__(288, 1)
mark(const char* queries, const float* query_norms, const float* query_errors, const double* radii,
     const i64* chosen, i64 count, const char* rows, const float* row_norms, const float* tile_errors,
     i64 row_tiles, i64 chunks, double scale, u64* marks) {
  extern __shared__ uint4 shared[];
  const unsigned base = (shared_address(shared) + 1023) / 1024 * 1024;
  const unsigned full = base + STAGES * STAGE, empty = full + 8 * STAGES;
  const int warp = __shfl_sync(WARP, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const int query_tiles = (count + QUERIES - 1) / QUERIES, items = query_tiles * row_tiles;
  if (threadIdx.x < STAGES) {
    init_barrier(full + 8 * threadIdx.x, 1);
    init_barrier(empty + 8 * threadIdx.x, 8);
  }
  __syncthreads();

  unsigned turn = 0;
  if (warp == 8) {
    if (lane) return;
    for (int item = blockIdx.x; item < items; item += gridDim.x) {
      const int2 tile = locate(item, query_tiles, row_tiles);
      for (int chunk = 0; chunk < chunks; chunk++, turn++) {
        const unsigned to = base + turn % STAGES * STAGE, barrier = full + turn % STAGES * 8;
        await(empty + turn % STAGES * 8, (turn / STAGES + 1) % 2);
        const bool last = chunk == chunks - 1;
        expect(barrier, last ? STAGE : 3 * SLICE);
        copy(to, queries + (tile.x * chunks + chunk) * SLICE, SLICE, barrier);
        copy(to + SLICE, rows + (2 * tile.y * chunks + chunk) * SLICE, SLICE, barrier);
        copy(to + 2 * SLICE, rows + ((2 * tile.y + 1) * chunks + chunk) * SLICE, SLICE, barrier);
        if (last) copy(to + 3 * SLICE, row_norms + (i64)tile.y * ROWS, ROWS * 4, barrier);
      }
    }
    return;
  }

  float dot[128];
  for (int item = blockIdx.x; item < items; item += gridDim.x) {
    const int2 tile = locate(item, query_tiles, row_tiles);
    const int query = tile.x * QUERIES + warp * 16 + lane / 4;  // and the one 8 further on
    float limit[2];
    for (int chunk = 0; chunk < chunks; chunk++, turn++) {
      const unsigned stage = base + turn % STAGES * STAGE;
      await(full + turn % STAGES * 8, turn / STAGES % 2);
      multiply(dot, stage + warp / 4 * (SLICE / 2), stage + SLICE, chunk);
      if (chunk == 0) {
        UNROLL for (int i = 0; i < 2; i++) {
          const int q = min(query + 8 * i, (int)count - 1);
          const float reach = (float)(radii[chosen ? chosen[q] : q] * scale) + query_errors[q] + tile_errors[tile.y];
          limit[i] = query_norms[q] - reach * reach * (0.5f + 0x1p-20f);
        }
      } else {
        await_previous_product();
        if (lane == 0) arrive(empty + (turn - 1) % STAGES * 8);
      }
    }
    await_products(dot);

    const unsigned last = (turn - 1) % STAGES;
    const float2* norms =
        (const float2*)((const char*)shared + (base - shared_address(shared)) + last * STAGE + 3 * SLICE);
    unsigned bits[2][2] = {};
    UNROLL for (int group = 31; group >= 0; group--) {
      const float2 norm = norms[group * 4 + lane % 4];
      UNROLL for (int i = 0; i < 2; i++) {
        unsigned& word = bits[i][group / 16];
        word = push_sign(word, limit[i] + norm.y - dot[4 * group + 2 * i + 1]);
        word = push_sign(word, limit[i] + norm.x - dot[4 * group + 2 * i]);
      }
    }
    __syncwarp();
    if (lane == 0) arrive(empty + last * 8);
    UNROLL for (int i = 0; i < 2; i++)
      if (query + 8 * i < count)
        marks[((query + 8 * i) * row_tiles + tile.y) * 4 + lane % 4] = (u64)bits[i][1] << 32 | bits[i][0];
  }
}
