// Compares the driver's own arithmetic with the host's answers. Mirrors vulkan/self_check.cpp.
#include "kernels/dialect.glsl"
#include "numeric/wide.glsl"
#if SHUFFLE_WIDTH > 1
#include "kernels/shuffle.glsl"
#endif

layout(local_size_x = 64) in;

const uint FLOAT64 = 0u, DIVIDE_64 = 1u, FMA_64 = 2u, INT64 = 3u, FLOAT16 = 4u, DIVIDE_32 = 5u, FMA_32 = 6u,
           WIDE_PRODUCT = 7u, SHUFFLE = 8u, AS_WRITTEN = 9u;

struct Case {
  uvec2 a, b, sum, product, quotient, root, residual;
  uvec2 m, n, integer_product, signed_product;
  float x, y, quotient32, root32, residual32, narrowed, sum_error, square;
  uint half_bits;
  float half_value, past_half;
  uint ordinary;
};

layout(buffer_reference, buffer_reference_align = 16) buffer Sheet {
  uint failures;
  uint padding[3];
  Case cases[];
};

layout(push_constant) uniform Launch {
  uvec4 header;
  uvec2 sheet;
}
launch;

void expect(uint check, bool holds) {
  if (!holds) atomicOr(Sheet(launch.sheet).failures, 1u << check);
}

void main() {
#if SHUFFLE_WIDTH > 1
  // Vulkan does not promise that a subgroup is a run of neighbouring threads.
  uint thread = gl_LocalInvocationID.x;
  for (int distance = 1; distance < SHUFFLE_WIDTH; distance *= 2) {
    expect(SHUFFLE, swap_with_neighbour(uvec4(thread), distance) == uvec4(thread ^ uint(distance)));
  }
#endif

  Case it = Sheet(launch.sheet).cases[gl_GlobalInvocationID.x];

  expect(WIDE_PRODUCT, wide_mul(it.m, it.n) == it.integer_product);
  expect(WIDE_PRODUCT, wide_signed_product(int(it.m.x), int(it.n.x)) == it.signed_product);

#if !NEEDS_PRECISE
  // Reordering would make the two-sum's error zero, and fusing would keep the product's.
  float sum32 = it.x + it.root32;
  float root_part = sum32 - it.x;
  expect(AS_WRITTEN, (it.x - (sum32 - root_part)) + (it.root32 - root_part) == it.sum_error);
  float square = it.root32 * it.root32;
  float excess = square - it.square;
  expect(AS_WRITTEN, floatBitsToUint(excess) == 0u);
#endif

  expect(DIVIDE_32, it.x / it.y == it.quotient32 && sqrt(it.x) == it.root32);
  precise float rounded32 = it.x * it.y;
  precise float residual32 = fma(it.x, it.y, -rounded32);
  expect(FMA_32, residual32 == it.residual32 || it.y > 1e30);

#if NATIVE_FLOAT64
  double a = packDouble2x32(it.a);
  double b = packDouble2x32(it.b);
  precise double sum = a + b;
  precise double product = a * b;
  precise double quotient = a / b;
  precise double residual = fma(a, b, -packDouble2x32(it.product));
  expect(FLOAT64, unpackDouble2x32(sum) == it.sum && unpackDouble2x32(product) == it.product);
  // What a driver does to subnormals is settled above, so the rest looks at ordinary numbers.
  if (it.ordinary != 0u) {
    expect(FLOAT64, float(a) == it.narrowed);
    expect(DIVIDE_64, unpackDouble2x32(quotient) == it.quotient && unpackDouble2x32(sqrt(abs(a))) == it.root);
    expect(FMA_64, residual == packDouble2x32(it.residual));
  } else if (unpackDouble2x32(sum) == it.sum && unpackDouble2x32(product) == it.product) {
    // Division must keep the subnormals that addition and multiplication keep.
    expect(DIVIDE_64, unpackDouble2x32(quotient) == it.quotient);
  }
  // Some drivers fail only where few lanes of a subgroup take part.
  if (it.m.x % 5u == 0u) {
    Case other = Sheet(launch.sheet).cases[gl_GlobalInvocationID.x & ~1u];
    precise double lone_quotient = packDouble2x32(other.a) / packDouble2x32(other.b);
    expect(DIVIDE_64, unpackDouble2x32(lone_quotient) == other.quotient &&
                          unpackDouble2x32(sqrt(abs(packDouble2x32(other.a)))) == other.root);
  }
#endif

#if NATIVE_INT64
  expect(INT64, unpackUint2x32(packUint2x32(it.m) * packUint2x32(it.n)) == it.integer_product);
#endif

#if NATIVE_FLOAT16
  expect(FLOAT16, float(unpackFloat2x16(it.half_bits).x) == it.half_value);
  expect(FLOAT16, packFloat2x16(f16vec2(it.past_half, 0.0)) == it.half_bits + (it.half_bits & 1u));
#endif
}
