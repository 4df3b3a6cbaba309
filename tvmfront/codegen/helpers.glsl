// What generated shaders call. Each paragraph defines the helper that it names first, and may use
// those above it. Names that end in f are for float.

#define tvf_select(c, a, b) ((c) ? (a) : (b))

#define tvf_always() 1

#define tvf_float32(bits) uintBitsToFloat(bits)

#define tvf_float64(bits) uint64BitsToDouble(bits)

#define tvf_bits_of_float32(x) floatBitsToUint(x)

#define tvf_bits_of_float64(x) doubleBitsToUint64(x)

#define tvf_shared_barrier() barrier()

#define tvf_global_barrier() { memoryBarrierBuffer(); barrier(); }

// Once lavapipe's allowance of iterations is spent, every loop ends after one.
void tvf_report_short_loops() {
  uint wanted = 2u + gl_WorkGroupID.x / gl_NumWorkGroups.x, count = 0u;
  while (count < wanted) count++;
  if (count < 2u) atomicExchange(status[0], 0xFFFFFFFFu);
}

// lavapipe takes 0 * x, 0 / x and x - x for 0, and x + 0 for x, so it is not shown our zeros.
#define tvf_hidden_zero (gl_NumWorkGroups.x >> 31)

// Mesa 22 gets int64_t(x) < c wrong for every constant c.
int64_t tvf_long(int x) { return packInt2x32(ivec2(x, x >> 31)); }

// packHalf2x16 may round either way, and may flush denormals.
int tvf_to_half(float x) {
  uint bits = floatBitsToUint(x), size = bits & 0x7FFFFFFFu;
  precise float aligned = uintBitsToFloat(size) + 0.5;
  uint rounded = (size - 0x38000000u + 0xFFFu + (size >> 13 & 1u)) >> 13;
  if (size < 0x38800000u) rounded = floatBitsToUint(aligned) - 0x3F000000u;
  if (size >= 0x47800000u) rounded = size > 0x7F800000u ? 0x7E00u : 0x7C00u;
  return int(rounded | bits >> 16 & 0x8000u);
}

float tvf_from_half(int bits) {
  uint size = uint(bits) & 0x7FFFu;
  uint wide = (size << 13) + (size >= 0x7C00u ? 0x70000000u : 0x38000000u);
  if (size < 0x400u) wide = floatBitsToUint(float(size) / 16777216.0);
  return uintBitsToFloat(wide | (uint(bits) & 0x8000u) << 16);
}

float tvf_copysignf(float x, float y) {
  return uintBitsToFloat(floatBitsToUint(x) & 0x7FFFFFFFu | floatBitsToUint(y) & 0x80000000u);
}

// On the upper half alone: with AVX-512, lavapipe can lose a 64-bit mask here.
double tvf_copysign(double x, double y) {
  uvec2 bits = unpackDouble2x32(x);
  bits.y = bits.y & 0x7FFFFFFFu | unpackDouble2x32(y).y & 0x80000000u;
  return packDouble2x32(bits);
}

float tvf_negativef(float x) { return uintBitsToFloat(floatBitsToUint(x) ^ 0x80000000u); }

double tvf_negative(double x) { return uint64BitsToDouble(doubleBitsToUint64(x) ^ 1ul << 63); }

// Some drivers lose the sign of a zero.
double tvf_trunc(double x) { return tvf_copysign(trunc(x), x); }

float tvf_truncf(float x) { return tvf_copysignf(trunc(x), x); }

float tvf_rintf(float x) { return tvf_copysignf(roundEven(x), x); }

// lavapipe's roundEven takes a double's ties toward zero.
precise double tvf_rint(double x) {
  const double whole = 4503599627370496.0lf;
  return abs(x) < whole ? tvf_copysign(abs(x) + whole - whole, x) : x;
}

// The rest are what GLSL lacks for double, or allows to be coarse for float.
#define tvf_infinity uint64BitsToDouble(0x7FF0000000000000ul)

#define tvf_nan uint64BitsToDouble(0x7FF8000000000000ul)

#define tvf_pi 3.141592653589793lf

#define tvf_ln2 0.6931471805599453lf

// Short enough that its product with any exponent is exact.
#define tvf_ln2_head 0.6931471803691238lf

#define tvf_ln2_tail 1.9082149292705877e-10lf

// In two steps, which reach both the denormals and infinity.
precise double tvf_scaled(double x, int n) {
  double first = uint64BitsToDouble(uint64_t(1023 + n / 2) << 52);
  return x * first * uint64BitsToDouble(uint64_t(1023 + n - n / 2) << 52);
}

precise double tvf_small_expm1(double r) {
  double total = 1.0;
  for (int k = 14; k > 1; k--) total = 1.0 + total * r * (1.0lf / double(k));
  return r * total;
}

// exp(x) is 2**n * (1 + the result).
precise double tvf_exp_parts(double x, out int n) {
  double whole = roundEven(x / tvf_ln2);
  n = int(whole);
  return tvf_small_expm1(x - whole * tvf_ln2_head - whole * tvf_ln2_tail);
}

precise double tvf_exp(double x) {
  int n;
  double part = tvf_exp_parts(clamp(x, -750.0lf, 710.0lf), n);
  return isnan(x) ? x : tvf_scaled(1.0 + part, n);
}

precise double tvf_expm1(double x) {
  if (isnan(x) || abs(x) > 40.0) return tvf_exp(x) - 1.0;
  int n;
  double part = tvf_exp_parts(x, n), scale = tvf_scaled(1.0lf, n);
  return n == 0 ? tvf_copysign(part, x) : scale * part + (scale - 1.0);
}

// 2 ** (head + tail)
precise double tvf_exp2_of_sum(double head, double tail) {
  double whole = roundEven(head + tail);
  if (abs(whole) > 1100.0) return whole < 0.0 ? 0.0lf : tvf_infinity;
  return tvf_scaled(1.0 + tvf_small_expm1((head - whole + tail) * tvf_ln2), int(whole));
}

double tvf_exp2(double x) { return isnan(x) ? x : tvf_exp2_of_sum(x, 0.0lf); }

// x is 2**exponent * (1 + the result), which is between sqrt(1 / 2) and sqrt(2).
precise double tvf_fraction(double x, out double exponent) {
  int shift = x < 1e-300lf ? 64 : 0;
  int64_t bits = doubleBitsToInt64(tvf_scaled(x, shift)), e = (bits - 0x3FE6A09E667F3BCDl) >> 52;
  exponent = double(int(e) - shift);
  return int64BitsToDouble(bits - (e << 52)) - 1.0;
}

// 2 * atanh(s) / s - 2
precise double tvf_atanh_series(double s) {
  double series = 0.0;
  for (int k = 25; k > 1; k -= 2) series = (series + 2.0lf / double(k)) * (s * s);
  return series;
}

// log(x) is exponent * log(2) + the result.
precise double tvf_log_parts(double x, out double exponent) {
  double f = tvf_fraction(x, exponent), s = f / (2.0 + f);
  if (isnan(x) || x < 0.0) return tvf_nan;
  if (x == 0.0 || isinf(x)) return tvf_copysign(tvf_infinity, x - 1.0);
  return f - s * (f - tvf_atanh_series(s));
}

// The first 26 bits, so that the product of two is exact.
#define tvf_head(x) uint64BitsToDouble(doubleBitsToUint64(x) >> 27 << 27)

// log2(x), as a head and a tail.
precise double tvf_long_log2(double x, out precise double tail) {
  double exponent, f = tvf_fraction(x, exponent), d = 2.0 + f, s = f / d;
  double s_head = tvf_head(s), d_head = tvf_head(d);
  double s_tail = (f - s_head * d_head - s_head * (f - (d_head - 2.0))) / d;
  double exact = 2.0 * s_head * 1.4426950216293335lf;
  double rest = 2.0 * s_head * 1.9259629911266175e-08lf;
  rest = rest + (2.0 * s_tail + s * tvf_atanh_series(s)) / tvf_ln2;
  double head = tvf_head(exponent + exact + rest);
  tail = exponent - head + exact + rest;
  return head;
}

precise double tvf_log(double x) {
  double exponent, part = tvf_log_parts(x, exponent);
  return exponent * tvf_ln2_head + (part + exponent * tvf_ln2_tail);
}

precise double tvf_log2(double x) {
  double exponent, part = tvf_log_parts(x, exponent);
  return exponent + part / tvf_ln2;
}

precise double tvf_log10(double x) { return tvf_log(x) / 2.302585092994046lf; }

precise double tvf_log1p(double x) {
  precise double u = 1.0 + x;
  return u == 1.0 || (isinf(x) && x > 0.0) ? x : u <= 0.0 ? tvf_log(u) : tvf_log(u) * (x / (u - 1.0));
}

precise double tvf_pow(double x, double y) {
  if (y == 0.0 || x == 1.0) return 1.0;
  if (isnan(x) || isnan(y)) return tvf_nan;
  double size = abs(x), result = 1.0;
  bool whole = trunc(y) == y, odd = whole && trunc(y * 0.5) != y * 0.5;
  if (x < 0.0 && !whole && !isinf(x)) return tvf_nan;
  if (size == 0.0 || isinf(size) || abs(y) > 1e19lf) {
    if (size != 1.0) result = (size > 1.0) == (y > 0.0) ? tvf_infinity : 0.0lf;
  } else if (whole && y > 0.0 && y < 64.0 && trunc(size) == size && y * tvf_log2(size) < 53.0) {
    // A whole number that can be exact, is.
    for (int bit = 0; bit < 6; bit++, size *= size)
      if ((int(y) >> bit & 1) == 1) result *= size;
  } else {
    double tail, head = tvf_long_log2(size, tail), short_y = tvf_head(y);
    result = tvf_exp2_of_sum(short_y * head, (y - short_y) * head + y * tail);
  }
  return odd ? tvf_copysign(result, x) : result;
}

// The bits of 2 / pi, after 96 zeros.
const uint tvf_two_over_pi[] = {
  0x00000000u, 0x00000000u, 0x00000000u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u,
  0xDB629599u, 0x3C439041u, 0xFE5163ABu, 0xDEBBC561u, 0xB7246E3Au, 0x424DD2E0u, 0x06492EEAu,
  0x09D1921Cu, 0xFE1DEB1Cu, 0xB129A73Eu, 0xE88235F5u, 0x2EBB4484u, 0xE99C7026u, 0xB45F7E41u,
  0x3991D639u, 0x835339F4u, 0x9C845F8Bu, 0xBDF9283Bu, 0x1FF897FFu, 0xDE05980Fu, 0xEF2F118Bu,
  0x5A0A6D1Fu, 0x6D367ECFu, 0x27CB09B7u, 0x4F463F66u, 0x9E5FEA2Du, 0x7527BAC7u, 0xEBE5F17Bu,
  0x3D0739F7u, 0x8A5292EAu, 0x6BFB5FB1u, 0x1F8D5D08u, 0x56033046u, 0xFC7B6BABu};

// x is the result plus a multiple of pi / 2. A huge x is multiplied by just the bits that matter.
precise double tvf_angle(double x, out int quarter) {
  if (abs(x) < 1e6) {
    double n = roundEven(x * (2.0 / tvf_pi));
    quarter = int(n);
    if (n == 0.0) return x;
    return x - n * 1.5707963267341256lf - n * 6.077100506303966e-11lf - n * 2.0222662487959506e-21lf;
  }
  quarter = 0;
  if (isnan(x) || isinf(x)) return tvf_nan;
  uint64_t bits = doubleBitsToUint64(abs(x)), limbs[6], carry = 0ul, upper = 0ul;
  uint64_t low = bits & 0xFFFFFFFFul, high = bits >> 32 & 0xFFFFFul | 0x100000ul;
  int first = int(bits >> 52) - 1075 - 2 + 96;
  for (int n = 5; n >= 0; n--) {
    int word = first / 32 + n;
    uint64_t pair = uint64_t(tvf_two_over_pi[word]) << 32 | uint64_t(tvf_two_over_pi[word + 1]);
    uint64_t digits = pair << first % 32 >> 32, product = low * digits;
    carry += (product & 0xFFFFFFFFul) + upper;
    limbs[n] = carry & 0xFFFFFFFFul;
    carry >>= 32;
    upper = (product >> 32) + high * digits;
  }
  uint64_t turn = limbs[0] << 32 | limbs[1], nearest = (turn + (1ul << 61)) >> 62;
  double rest = double(int64_t(turn - (nearest << 62)));
  rest = rest + tvf_scaled(double(limbs[2]), -32) + tvf_scaled(double(limbs[3]), -64);
  quarter = x < 0.0 ? -int(nearest) : int(nearest);
  return tvf_scaled(rest, -63) * (x < 0.0 ? -tvf_pi : tvf_pi);
}

// sin(r + quarter * pi / 2)
precise double tvf_sine(double r, int quarter) {
  int odd = quarter & 1;
  double total = 1.0;
  for (int k = 18; k > 0; k -= 2)
    total = 1.0 - total * (r * r) * (odd == 1 ? 1.0lf / double(k * k - k) : 1.0lf / double(k * k + k));
  total = odd == 1 ? total : r * total;
  return (quarter & 2) == 0 ? total : -total;
}

double tvf_sin(double x) {
  int quarter;
  double r = tvf_angle(x, quarter);
  return tvf_sine(r, quarter);
}

double tvf_cos(double x) {
  int quarter;
  double r = tvf_angle(x, quarter);
  return tvf_sine(r, quarter + 1);
}

precise double tvf_tan(double x) {
  int quarter;
  double r = tvf_angle(x, quarter);
  return tvf_sine(r, quarter) / tvf_sine(r, quarter + 1);
}

precise double tvf_atan2(double y, double x) {
  if (isnan(x) || isnan(y)) return tvf_nan;
  double a = abs(y), b = abs(x), series = 0.0;
  double t = a == 0.0 ? 0.0lf : a == b ? 1.0lf : min(a, b) / max(a, b);
  bool far = t > 0.4142;
  if (far) t = (t - 1.0) / (t + 1.0);
  for (int k = 43; k > 1; k -= 2) series = (1.0lf / double(k) - series) * (t * t);
  double angle = t - t * series + (far ? tvf_pi / 4.0 : 0.0lf);
  if (a > b) angle = tvf_pi / 2.0 - angle;
  return tvf_copysign(doubleBitsToInt64(x) < 0l ? tvf_pi - angle : angle, y);
}

double tvf_atan(double x) { return tvf_atan2(x, 1.0lf); }

precise double tvf_asin(double x) { return tvf_atan2(x, sqrt((1.0 - x) * (1.0 + x))); }

precise double tvf_acos(double x) { return tvf_atan2(sqrt((1.0 - x) * (1.0 + x)), x); }

precise double tvf_sinh(double x) {
  double root = tvf_exp(abs(x) / 2.0), t = tvf_expm1(abs(x));
  return tvf_copysign(abs(x) < 700.0 ? (t + t / (t + 1.0)) / 2.0 : root / 2.0 * root, x);
}

precise double tvf_cosh(double x) {
  double root = tvf_exp(abs(x) / 2.0), t = tvf_exp(abs(x));
  return abs(x) < 700.0 ? (t + 1.0 / t) / 2.0 : root / 2.0 * root;
}

precise double tvf_tanh(double x) {
  double t = tvf_expm1(2.0 * abs(x));
  return tvf_copysign(abs(x) > 20.0 ? 1.0lf : t / (t + 2.0), x);
}

precise double tvf_asinh(double x) {
  double a = abs(x), near = a + a * a / (1.0 + sqrt(1.0 + a * a));
  return tvf_copysign(a > 1e9 ? tvf_log(a) + tvf_ln2 : tvf_log1p(near), x);
}

precise double tvf_acosh(double x) {
  double t = x - 1.0;
  return x < 1.0 ? tvf_nan : x > 1e9 ? tvf_log(x) + tvf_ln2 : tvf_log1p(t + sqrt(t * (t + 2.0)));
}

precise double tvf_atanh(double x) {
  return tvf_copysign(tvf_log1p(2.0 * abs(x) / (1.0 - abs(x))) / 2.0, x);
}

precise double tvf_cbrt(double x) {
  if (x == 0.0 || isinf(x)) return x;
  double guess = tvf_copysign(tvf_exp(tvf_log(abs(x)) / 3.0), x);
  return guess - (guess - x / (guess * guess)) / 3.0;
}

precise double tvf_hypot(double x, double y) {
  if (isinf(x) || isinf(y)) return tvf_infinity;
  int shift = abs(x) + abs(y) > 1e150lf ? -600 : abs(x) + abs(y) < 1e-130lf ? 600 : 0;
  double a = tvf_scaled(x, shift), b = tvf_scaled(y, shift);
  return tvf_scaled(sqrt(a * a + b * b), -shift);
}

// A series of positive terms near 0, and erfc's continued fraction further out.
precise double tvf_erf(double x) {
  if (abs(x) > 6.0) return tvf_copysign(1.0lf, x);
  double a = abs(x), bell = tvf_exp(-a * a) / 1.772453850905516lf, series = 1.0, fraction = a;
  for (int k = 60; k > 0; k--) {
    series = 1.0 + series * (a * a) / (double(k) + 0.5);
    fraction = a + double(k) / 2.0 / fraction;
  }
  return tvf_copysign(a < 2.0 ? 2.0 * bell * a * series : 1.0 - bell / fraction, x);
}

// Long division of the mantissas, eleven bits at a time.
precise double tvf_fmod(double x, double y) {
  if (isnan(x) || isnan(y) || isinf(x) || y == 0.0) return tvf_nan;
  if (abs(x) < abs(y)) return x;
  uint64_t a = doubleBitsToUint64(abs(x)), b = doubleBitsToUint64(abs(y));
  int high = max(int(a >> 52), 1), low = max(int(b >> 52), 1);
  b -= uint64_t(low - 1) << 52;
  a = (a - (uint64_t(high - 1) << 52)) % b;
  for (int left = high - low; left > 0; left -= 11) a = (a << min(left, 11)) % b;
  return tvf_copysign(tvf_scaled(double(a), low - 1075), x);
}
