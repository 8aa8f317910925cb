// Thread (lane, column) reads rows lane, lane + lanes, ..., so that a warp reads consecutive values.
KERNEL summarize(const float* __restrict__ x, i64 n, i64 d, i64 lanes, double* partial) {
  const i64 start = thread_index(), stride = lanes * d;
  if (start >= stride) return;
  float low = x[start], high = low;
  double sum = 0;
#pragma unroll 8
  for (i64 i = start; i < n * d; i += stride) {
    const float value = x[i];
    low = fminf(low, value);
    high = fmaxf(high, value);
    sum += value;
  }
  const i64 slot = start % d * lanes + start / d;
  partial[slot] = low;
  partial[stride + slot] = high;
  partial[2 * stride + slot] = sum;
}
