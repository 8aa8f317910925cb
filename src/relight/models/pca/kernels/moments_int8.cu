// An exact scatter matrix from integer tensor cores. Each value is put on a 24-bit grid over its
// column's range and cut into three signed bytes, whose products add up with no rounding.

// Writes digits[3 * column + place][row]. A block takes 256 rows of 32 columns, and a thread 32 rows
// of one column. The bytes turn in shared memory, so that they leave in whole lines.
KERNEL __launch_bounds__(256)
split(const float* __restrict__ x, i64 n, i64 d, i64 padded_rows, const double* low, const double* gain,
      uint4* digits, u64* sums) {
  __shared__ uint4 lines[3 * 32][16 + 1];
  __shared__ int warp_sums[8][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const i64 strips = (d + 31) / 32, left = blockIdx.x % strips * 32, top = blockIdx.x / strips * 256;
  const i64 column = min(left + lane, d - 1), first = top + warp * 32;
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
    uint4* to = &lines[3 * lane + place][2 * warp];
    to[0] = {words[place][0], words[place][1], words[place][2], words[place][3]};
    to[1] = {words[place][4], words[place][5], words[place][6], words[place][7]};
  }
  warp_sums[warp][lane] = sum;
  __syncthreads();
  UNROLL for (int line = threadIdx.x / 16; line < 3 * 32; line += 16)
    if (3 * left + line < 3 * d)
      digits[((3 * left + line) * padded_rows + top) / 16 + lane % 16] = lines[line][lane % 16];
  if (warp || left + lane >= d) return;
  i64 total = 0;
  UNROLL for (int w = 0; w < 8; w++) total += warp_sums[w][lane];
  atomicAdd(sums + column, (u64)total);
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
