// The operands of products. A row of floats becomes one scale and a row of 32-bit words, each of
// which holds one float, two int16 or four int8.
#pragma once

#include "cpu/simd.h"

#if defined(__AVX512VNNI__)
#define MASKSCORE_VNNI ""
#elif defined(__AVXVNNI__)
#define MASKSCORE_VNNI "%{vex%} "
#endif

namespace maskscore::cpu::MASKSCORE_ISA {

#ifdef MASKSCORE_VNNI
constexpr bool kHasVnni = true;
#else
constexpr bool kHasVnni = false;
#endif

#ifdef _OPENMP
constexpr bool kHasThreads = true;
#else
constexpr bool kHasThreads = false;
#endif

// Zen 4 and 5 add on pipes of their own, which a plain product leaves idle. See multiply.h.
#ifdef MASKSCORE_SPARE_ADDERS
constexpr bool kHasSpareAdders = true;
#else
constexpr bool kHasSpareAdders = false;
#endif

constexpr int kBlock = 128, kBlockVectors = kBlock / kLanes;
using Block = Floats[kBlockVectors];

// Multiplies by a Hadamard matrix, up to the order of the outputs. Done to both sides of a product,
// it spreads the few large channels over all, and multiplies the result by kBlock.
MASKSCORE_INLINE void rotate(Block& v) {
#pragma GCC unroll 8
  for (int step = 1; step < kBlockVectors; step *= 2) {
#pragma GCC unroll 32
    for (int i = 0; i < kBlockVectors; ++i) {
      if (i & step) continue;
      const Floats a = v[i], b = v[i + step];
      v[i] = a + b, v[i + step] = a - b;
    }
  }
#pragma GCC unroll 4
  for (int step = 1; step < kLanes; step *= 2) {
#pragma GCC unroll 16
    for (int i = 0; i < kBlockVectors; i += 2) {
      const Floats a = zip<0>(v[i], v[i + 1]), b = zip<kLanes / 2>(v[i], v[i + 1]);
      v[i] = a + b, v[i + 1] = a - b;
    }
  }
}

template <bool Paired>
struct Float32 {
  // Without wide vectors or threads, torch's BLAS is faster.
  static constexpr bool kPaired = Paired, kIsFast = kLanes >= 8 && kHasThreads;
  static constexpr int kPerWord = 1, kLeftOffset = 0;

  // Pairing adds elements of the two sides, so both are brought to the same length.
  static float step(float, float length) { return length; }
  template <class Part>
  static MASKSCORE_INLINE Floats word(Part part, int) {
    return part(0);
  }
  static MASKSCORE_INLINE Floats add_elements(Floats a, Floats b) { return a + b; }
  static MASKSCORE_INLINE void add_product(Floats& sum, Floats a, Floats b) { sum += a * b; }
  static MASKSCORE_INLINE Floats add_sums(Floats a, Floats b) { return a + b; }
  static MASKSCORE_INLINE Floats negate(Floats sum) { return -sum; }
  static MASKSCORE_INLINE Floats value(Floats sum) { return sum; }
};

// Sums are int32, and may wrap on the way: only the last value has to be in range.
template <class Element>
struct Integers {
  static constexpr int kPerWord = 4 / sizeof(Element);
  typedef Element Elements __attribute__((vector_size(sizeof(Floats))));

  // A word takes its elements from as many vectors, lane by lane, which needs no shuffles.
  template <class Part>
  static MASKSCORE_INLINE Floats word(Part part, int offset) {
    constexpr int kBits = 8 * sizeof(Element);
    const float rounder = 12582912.f + offset;  // leaves round(x) + offset in the low bits
    Bits word{};
#pragma GCC unroll 4
    for (int p = 0; p < kPerWord; ++p) {
      word |= (Bits(part(p) + rounder) & ((1u << kBits) - 1)) << p * kBits;
    }
    return Floats(word);
  }
  static MASKSCORE_INLINE Floats add_elements(Floats a, Floats b) {
    return Floats(Elements(a) + Elements(b));
  }
  static MASKSCORE_INLINE Floats add_sums(Floats a, Floats b) { return Floats(Bits(a) + Bits(b)); }
  static MASKSCORE_INLINE Floats negate(Floats sum) { return Floats(-Bits(sum)); }
  static MASKSCORE_INLINE Floats value(Floats sum) {
    return __builtin_convertvector(Ints(sum), Floats);
  }
};

// Rows are scaled to a length of 46,000, so by Cauchy-Schwarz no product leaves int32. A typical
// element then keeps 11 or 12 bits: between bf16 and fp16, at twice the speed of fp32.
template <bool Paired>
struct Int16 : Integers<uint16_t> {
  // Without VNNI it takes two instructions, which AVX2 has a spare port for and AVX-512 has not.
  static constexpr bool kPaired = Paired, kIsFast = kHasVnni || kLanes == 8;
  static constexpr int kLeftOffset = 0;

  static float step(float peak, float length) {
    return max(peak / (Paired ? 16383 : 32767), length / 46000);
  }

  static MASKSCORE_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#ifdef MASKSCORE_VNNI
    // Given an intrinsic, gcc copies the sum between registers at every step.
    asm(MASKSCORE_VNNI "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__AVX2__)
    Floats pairs;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b));
#else
    (void)sum, (void)a, (void)b;
    __builtin_trap();
#endif
  }
};

// The instruction's left operand is unsigned, hence the offset. Pairing leaves 7 bits for a value.
template <bool Paired>
struct Int8 : Integers<uint8_t> {
  static constexpr bool kPaired = Paired, kIsFast = Paired ? kHasSpareAdders : kHasVnni;
  static constexpr int kLeftOffset = 128;

  // 0 * NaN keeps a NaN in the row.
  static float step(float peak, float length) { return peak / (Paired ? 63 : 127) + 0 * length; }

#ifdef MASKSCORE_VNNI
  static MASKSCORE_INLINE void add_product(Floats& sum, Floats a, Floats b) {
    asm(MASKSCORE_VNNI "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
#endif
};

MASKSCORE_INLINE float reciprocal(float step) { return step > 1e-30f ? 1 / step : 0; }

template <class Format>
constexpr int words_for(int width) {
  return round_up(width, kBlock) / Format::kPerWord;
}

// Writes the words of x - base, and returns their scale, which is NaN if the row holds one.
// `base` may be null. `work` has room for the row in whole blocks.
template <class Format>
float quantize(const float* x, const float* base, int width, int offset, float* work,
               float* words) {
  constexpr bool kRotates = Format::kPerWord > 1;
  Floats peak{}, squares{};
  const auto take_block = [&](int start, const float* from,
                              const float* less) __attribute__((always_inline)) {
    Block v;
#pragma GCC unroll 32
    for (int i = 0; i < kBlockVectors; ++i) {
      v[i] = less ? load(from + i * kLanes) - load(less + i * kLanes) : load(from + i * kLanes);
    }
    if (kRotates) rotate(v);
    Floats block_peak{}, block_squares{};
#pragma GCC unroll 32
    for (int i = 0; i < kBlockVectors; ++i) {
      store(work + start + i * kLanes, v[i]);
      block_peak = max(block_peak, abs(v[i]));
      block_squares += v[i] * v[i];
    }
    peak = max(peak, block_peak);
    squares += block_squares;
  };
  int start = 0;
  for (; start + kBlock <= width; start += kBlock) {
    base ? take_block(start, x + start, base + start) : take_block(start, x + start, nullptr);
  }
  if (start < width) {
    for (int i = start; i < start + kBlock; ++i)
      work[i] = i < width ? x[i] - (base ? base[i] : 0) : 0;
    take_block(start, work + start, nullptr);
  }
  const float length = __builtin_sqrtf(sum(squares));
  const float step = Format::step(highest_lane(peak), length), factor = reciprocal(step);
  for (int i = 0; i < words_for<Format>(width); i += kLanes) {
    const float* from = work + i * Format::kPerWord;
    store(words + i, Format::word([=](int p) { return load(from + p * kLanes) * factor; }, offset));
  }
  return kRotates ? step / __builtin_sqrtf(kBlock) : step;
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
