// float64 numbers as residues of integers, and back (Ozaki, Uchino and Imamura's scheme II).
// A row or column whose largest exponent is `scale` counts in units of 2^(scale - 63).
#include "numeric/soft_parts.glsl"

// Pairwise coprime. Their product, about 2^147.9, exceeds any sum of 2^16 products of 64-bit integers.
const int MODULUS_COUNT = 19;
const uint MODULI[MODULUS_COUNT] =
    uint[](256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197, 193, 191, 181, 179);
// For each modulus, the inverse of the product of all the others.
const uint COFACTOR_INVERSES[MODULUS_COUNT] =
    uint[](113, 191, 61, 85, 200, 14, 225, 184, 189, 158, 59, 36, 138, 171, 156, 149, 162, 99, 37);

// Zero is far below every number, and infinity and NaN are far above.
i32 residue_exponent(f64 a) {
  uvec2 bits = f64_bits(a);
  return mix(4096, mix(soft_unpack(bits).exponent, -4096, soft_is_zero(bits)), soft_is_finite(bits));
}

// The magnitude in whole units.
u64 residue_units(f64 a, i32 scale) {
  Parts parts = soft_unpack(f64_bits(a));
  uint shift = uint(scale - parts.exponent);
  return i64_from_bits(mix(WIDE_ZERO, wide_shift_right(parts.significand, shift & 63u), bvec2(shift < 64u)));
}

bool residue_loses_bits(f64 a, i32 scale) {
  Parts parts = soft_unpack(f64_bits(a));
  uvec2 kept = wide_shift_left(i64_bits(residue_units(a, scale)), uint(scale - parts.exponent) & 63u);
  return kept != parts.significand;
}

// From -128 to 127. `number` must be a constant, so that the divisions become products.
i32 residue_of(u64 units, bool negative, i32 number) {
  uint modulus = MODULI[number];
  uvec2 words = i64_bits(units);
  uint word_weight = ~0u % modulus + 1u;
  uint rest = (words.y % modulus * word_weight + words.x % modulus) % modulus;
  int positive = int(mix(rest, modulus - rest, negative));
  return mix(positive, positive - int(modulus), 2 * positive >= int(modulus));
}

// An integer modulo 2^160, the lowest word first.
struct Quintuple {
  uint words[5];
};

Quintuple quintuple(uint low) { return Quintuple(uint[](low, 0u, 0u, 0u, 0u)); }

// a * x + b * y, for x and y below 2^31.
Quintuple quintuple_combine(Quintuple a, uint x, Quintuple b, uint y) {
  uint carry = 0u;
  [[unroll]] for (int i = 0; i < 5; ++i) {
    uvec2 sum =
        wide_add(wide_add(wide_product(a.words[i], x), wide_product(b.words[i], y)), uvec2(carry, 0u));
    a.words[i] = sum.x;
    carry = sum.y;
  }
  return a;
}

Quintuple quintuple_negate_if(bool condition, Quintuple a) {
  [[unroll]] for (int i = 0; i < 5; ++i)
    a.words[i] ^= 0u - uint(condition);
  return quintuple_combine(a, 1u, quintuple(uint(condition)), 1u);
}

// Rounds a * 2^power once.
f64 quintuple_round(Quintuple a, i32 power) {
  bool negative = a.words[4] >= SOFT_SIGN;
  a = quintuple_negate_if(negative, a);
  uvec3 top = uvec3(0u);  // the three words from the highest that is not zero downward, the lowest first
  uvec3 window = uvec3(0u);
  uint passed = 0u;
  uint sticky = 0u;
  int highest = 0;
  [[unroll]] for (int i = 0; i < 5; ++i) {
    passed |= window.x;
    window = uvec3(window.yz, a.words[i]);
    bool leads = a.words[i] != 0u;
    top = mix(top, window, bvec3(leads));
    sticky = mix(sticky, passed, leads);
    highest = mix(highest, i, leads);
  }
  uint zeros = wide_leading_zeros(top.yz) & 31u;
  uvec2 significand = uvec2(wide_shift_left(top.xy, zeros).y, wide_shift_left(top.yz, zeros).y);
  significand.x |= min(sticky | top.x << zeros, 1u);
  return f64_from_bits(soft_round(Parts(negative, power + 32 * highest + 31 - int(zeros), significand)));
}

// By the Chinese remainder theorem: the integer nearest zero that is congruent to each of the sums, which
// lie within 2^30 of zero, times 2^power.
f64 residue_rebuild(i32 sums[MODULUS_COUNT], i32 power) {
  Quintuple total = quintuple(0u);
  Quintuple product = quintuple(1u);
  float turns = 0.5;
  [[unroll]] for (int number = 0; number < MODULUS_COUNT; ++number) {
    uint modulus = MODULI[number];
    uint digit = (uint(sums[number]) + (modulus << 23)) % modulus * COFACTOR_INVERSES[number] % modulus;
    total = quintuple_combine(total, modulus, product, digit);
    product = quintuple_combine(product, modulus, product, 0u);
    turns += float(digit) * (1.0 / float(modulus));
  }
  return quintuple_round(quintuple_combine(total, 1u, quintuple_negate_if(true, product), uint(turns)),
                         power);
}
