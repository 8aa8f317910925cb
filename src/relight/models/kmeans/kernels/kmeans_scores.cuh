// Part of kmeans_tensor.cu: float16 scores, and the bound on their error.

typedef unsigned Rows[STEPS][2][4];
typedef float Scores[2][GROUPS][4];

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
