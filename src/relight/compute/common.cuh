// Put before every kernel file. It needs no header, so NVRTC alone can compile it.

typedef long long i64;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
// Ten consecutive operands of an asm statement.
#define TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"

constexpr unsigned WARP = 0xffffffffu;

INLINE i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE float infinity() { return __int_as_float(0x7f800000); }

// Every lane gets the same bits, since each step adds the same two numbers on both sides.
template <class T> INLINE T warp_sum(T value) {
  UNROLL for (int step = 16; step; step /= 2) value += __shfl_xor_sync(WARP, value, step);
  return value;
}

// Shifts the sign of `value` into the low end of `bits`.
INLINE unsigned push_sign(unsigned bits, float value) {
  return __funnelshift_l(__float_as_uint(value), bits, 1);
}

// Two float16 values in one word. From Ampere on.
INLINE unsigned to_halves(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE float from_half(unsigned short half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

INLINE unsigned shared_address(const void* pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}
