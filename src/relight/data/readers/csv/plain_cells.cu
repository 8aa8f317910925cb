// Splits CSV text into cells, and reads those that are plain numbers. A number is either rounded
// exactly as a correct parser rounds it, or is left to the host. Each thread takes SPAN bytes.
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned char byte;
enum { SPAN = 32 };
enum { IRREGULAR, DOUBTS, GAPS };  // The places in `found`.

__device__ bool ends_cell(byte c, int delimiter) { return c == delimiter || c == '\n'; }

__device__ bool is_digit(byte c) { return c >= '0' && c <= '9'; }

// digits * 10^power, with a second double for what the first has rounded away.
__device__ bool scaled(u64 digits, int power, double* value) {
  if (power < -22 || power > 22) return false;  // A double holds these powers exactly.
  double ten = 1;
  for (int n = power < 0 ? -power : power; n; n--) ten *= 10;
  const double high = (double)digits, low = (double)(i64)(digits - (u64)high);
  const double first = power < 0 ? __ddiv_rn(high, ten) : __dmul_rn(high, ten);
  *value = first;
  if (low == 0) return true;
  const double rest =
      power < 0 ? (fma(-first, ten, high) + low) / ten : fma(low, ten, fma(high, ten, -first));
  const double doubt = first * 0x1p-90;
  *value = first + (rest + doubt);
  return *value == first + (rest - doubt);
}

__device__ bool read_number(const byte* at, const byte* end, double* value) {
  const bool negative = *at == '-';
  u64 digits = 0;
  int power = 0, seen = 0;
  bool pointed = false;
  for (at += negative; at < end && (is_digit(*at) || (*at == '.' && !pointed)); at++) {
    if (*at == '.') {
      pointed = true;
      continue;
    }
    if (digits >= 1000000000000000000ull || ++seen > 64) return false;
    digits = 10 * digits + (*at - '0');
    power -= pointed;
  }
  if (!seen) return false;
  if (at < end) {
    if (*at != 'e' && *at != 'E') return false;
    const int sign = ++at < end && *at == '-' ? -1 : 1;
    at += at < end && (*at == '-' || *at == '+');
    if (at == end || end - at > 3) return false;
    int exponent = 0;
    for (; at < end; at++) {
      if (!is_digit(*at)) return false;
      exponent = 10 * exponent + (*at - '0');
    }
    power += sign * exponent;
  }
  if (!scaled(digits, power, value)) return false;
  if (negative) *value = -*value;
  return true;
}

extern "C" __global__ void count_cells(const byte* text, int size, int delimiter, int* counts) {
  const int span = blockIdx.x * blockDim.x + threadIdx.x;
  if (span * SPAN >= size) return;
  int count = 0;
  for (int at = span * SPAN; at < size && at < (span + 1) * SPAN; at++)
    count += ends_cell(text[at], delimiter);
  counts[span] = count;
}

// A column's slot is 1 + its place in `numbers`, or -1 - its place in `bounds`, or 0 to skip it.
// `doubts` gets the place in `numbers`, the start and the stop of each cell that is left to the host.
extern "C" __global__ void read_cells(const byte* text, int size, int delimiter, const int* totals,
                                      const int* slots, int width, int rows, double* numbers,
                                      int* bounds, int* doubts, int most_doubts, int* found) {
  const int span = blockIdx.x * blockDim.x + threadIdx.x;
  if (span * SPAN >= size) return;
  int cell = span ? totals[span - 1] : 0;
  for (int at = span * SPAN; at < size && at < (span + 1) * SPAN; at++) {
    if (!ends_cell(text[at], delimiter)) continue;
    const int row = cell / width, column = cell++ % width, slot = slots[column];
    int stop = at - (text[at] == '\n' && at && text[at - 1] == '\r'), start = stop, quotes = 0;
    bool odd = (text[at] == '\n') != (column == width - 1);
    for (; start && !ends_cell(text[start - 1], delimiter); start--) {
      quotes += text[start - 1] == '"';
      odd |= text[start - 1] == '\r';
    }
    if (quotes == 2 && text[start] == '"' && text[stop - 1] == '"') start++, stop--;
    else odd |= quotes > 0;
    if (odd) found[IRREGULAR] = 1;
    if (slot < 0) {
      int* pair = bounds + 2 * ((-1 - slot) * rows + row);
      pair[0] = start, pair[1] = stop;
    } else if (slot) {
      const int place = (slot - 1) * rows + row;
      if (start < stop && read_number(text + start, text + stop, numbers + place)) continue;
      numbers[place] = __longlong_as_double(-1);  // NaN
      if (start == stop) found[GAPS] = 1;
      else if (const int index = atomicAdd(found + DOUBTS, 1); index < most_doubts)
        doubts[3 * index] = place, doubts[3 * index + 1] = start, doubts[3 * index + 2] = stop;
    }
  }
}
