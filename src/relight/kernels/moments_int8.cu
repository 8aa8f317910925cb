// An exact scatter matrix from integer tensor cores. Each value is put on a 24-bit grid over its
// column's range and cut into three signed bytes, whose products add up with no rounding.

// Writes digits[3 * column + place][row]. A thread takes 32 rows of one column.
KERNEL __launch_bounds__(256)
split(const float* __restrict__ x, i64 n, i64 d, i64 padded_rows, const double* low, const double* gain,
      uint4* digits, u64* sums) {
  const i64 strips = (d + 31) / 32;
  const i64 column = blockIdx.x % strips * 32 + threadIdx.x % 32;
  const i64 first = blockIdx.x / strips * 256 + threadIdx.x / 32 * 32;
  if (column >= d) return;
  const double origin = low[column], factor = gain[column];
  float values[32];
  UNROLL for (int r = 0; r < 32; r++) values[r] = x[min(first + r, n - 1) * d + column];
  unsigned words[3][8] = {};
  int sum = 0;
  UNROLL for (int r = 0; r < 32; r++) {
    const int level = first + r < n ? __double2int_rn((values[r] - origin) * factor) : 0x808080;
    sum += level - 0x808080;
    UNROLL for (int place = 0; place < 3; place++)
      words[place][r / 4] |= (unsigned)((level >> 8 * place & 0xff) ^ 0x80) << r % 4 * 8;
  }
  UNROLL for (int place = 0; place < 3; place++) {
    uint4* to = digits + ((3 * column + place) * padded_rows + first) / 16;
    to[0] = {words[place][0], words[place][1], words[place][2], words[place][3]};
    to[1] = {words[place][4], words[place][5], words[place][6], words[place][7]};
  }
  atomicAdd(sums + column, (u64)(i64)sum);
}

// Adds the digit products of columns `start` to `stop`, with all before `stop`, to the lower triangle.
KERNEL fold(const int* products, i64 width, i64 start, i64 stop, i64 d, double* gram) {
  const i64 i = start + thread_index() / stop, j = thread_index() % stop;
  if (i >= stop || j > i) return;
  double total = 0;
  UNROLL for (int a = 0; a < 3; a++)
    UNROLL for (int b = 0; b < 3; b++)
      total += products[(3 * (i - start) + a) * width + 3 * j + b] * (double)(1ll << 8 * (a + b));
  gram[i * d + j] += total;
}

// Centres the lower triangle, restores the columns' units and mirrors it.
KERNEL finish(double* gram, const i64* sums, const double* unit, i64 n, i64 d) {
  const i64 i = thread_index() / d, j = thread_index() % d;
  if (i >= d || j > i) return;
  const double centred = gram[i * d + j] - (double)sums[i] * sums[j] / n;
  gram[i * d + j] = gram[j * d + i] = centred * unit[i] * unit[j];
}
