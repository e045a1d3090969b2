// The integer formats. A row of floats becomes a row of integers and one scale.
#pragma once

#include "cpu/parallel.h"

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

// A word takes its 2 or 4 elements from as many vectors, lane by lane, which needs no shuffles.
// That reorders the channels, but alike on both sides of a product.
template <int PerWord>
MASKSCORE_INLINE void store_rounded(const float* from, int count, float factor, int offset, float* to) {
  constexpr int kBits = 32 / PerWord;
  const float rounder = 12582912.f + offset;  // leaves round(x) + offset in the low bits
  for (int i = 0; i < count; i += PerWord * kLanes) {
    Bits word{};
#pragma GCC unroll 4
    for (int part = 0; part < PerWord; ++part) {
      const Bits rounded = Bits(load(from + i + part * kLanes) * factor + rounder);
      word |= (rounded & ((1u << kBits) - 1)) << part * kBits;
    }
    store(to + i / PerWord, Floats(word));
  }
}

MASKSCORE_INLINE float highest_lane(Floats x) {
  return reduce(x, [](Floats a, Floats b) { return max(a, b); });
}

// Calls body(start, values) over x - base, and over zeros from `width` to `padded`.
template <class Body>
MASKSCORE_INLINE void for_differences(const float* x, const float* base, int width, int padded,
                                      Body body) {
  for_vectors(width, [&](int i, int count) {
    body(i, load(x + i, count) - (base ? load(base + i, count) : Floats{}));
  });
  for (int i = round_up(width, kLanes); i < padded; i += kLanes) body(i, Floats{});
}

// Rows are scaled to a length of 46,000. By Cauchy-Schwarz no sum can then leave int32, and a
// typical element keeps 11 or 12 bits: between bf16 and fp16, at twice the speed of fp32.
struct Int16 {
  static constexpr int kPerWord = 2, kBlock = 2 * kLanes, kLeftOffset = 0;
  // Without VNNI it takes two instructions, which AVX2 has a spare port for and AVX-512 has not.
  static constexpr bool kIsFast = kHasVnni || kLanes == 8;

  static MASKSCORE_INLINE void add_product([[maybe_unused]] Floats& sum, [[maybe_unused]] Floats a,
                                           [[maybe_unused]] Floats b) {
#ifdef MASKSCORE_VNNI
    // As an intrinsic, gcc copies the sum between registers at every step.
    asm(MASKSCORE_VNNI "vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__AVX2__)
    Floats pairs;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(a), "v"(b));
#endif
  }

  // Returns the scale, which is NaN if the row holds one. `work` has room for the padded row.
  static float quantize(const float* x, const float* base, int width, int, float* work, float* to) {
    const int padded = round_up(width, kBlock);
    Floats squares{}, peak{};
    for_differences(x, base, width, padded, [&](int i, Floats value) {
      store(work + i, value);
      squares += value * value;
      peak = max(peak, abs(value));
    });
    const float scale = max(highest_lane(peak) / 32767, __builtin_sqrtf(sum(squares)) / 46000);
    store_rounded<kPerWord>(work, padded, scale > 1e-30f ? 1 / scale : 0, 0, to);
    return scale;
  }
};

// Blocks of 128 channels are first rotated by a Hadamard matrix, on both sides of the product.
// That spreads the few large channels over all. The left operand is unsigned, hence its offset.
struct Int8 {
  static constexpr int kPerWord = 4, kBlock = 128, kLeftOffset = 128;
  static constexpr bool kIsFast = kHasVnni;

  static MASKSCORE_INLINE void add_product([[maybe_unused]] Floats& sum, [[maybe_unused]] Floats a,
                                           [[maybe_unused]] Floats b) {
#ifdef MASKSCORE_VNNI
    asm(MASKSCORE_VNNI "vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
  }

  // Up to the order of its outputs, and a factor of sqrt(128).
  static MASKSCORE_INLINE void rotate(Floats (&v)[kBlock / kLanes]) {
    constexpr int kVectors = kBlock / kLanes;
#pragma GCC unroll 4
    for (int step = 1; step < kVectors; step *= 2) {
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i) {
        if (i & step) continue;
        const Floats a = v[i], b = v[i + step];
        v[i] = a + b, v[i + step] = a - b;
      }
    }
#pragma GCC unroll 4
    for (int step = 1; step < kLanes; step *= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; i += 2) {
        const Floats a = zip<0>(v[i], v[i + 1]), b = zip<kLanes / 2>(v[i], v[i + 1]);
        v[i] = a + b, v[i + 1] = a - b;
      }
    }
  }

  static float quantize(const float* x, const float* base, int width, int offset, float* work,
                        float* to) {
    const int padded = round_up(width, kBlock);
    Floats peak{}, poison{};
    for (int block = 0; block < padded; block += kBlock) {
      Floats v[kBlock / kLanes], block_peak{};
      const auto read = [&](int count) __attribute__((always_inline)) {
        for_differences(x + block, base ? base + block : nullptr, count, kBlock,
                        [&](int i, Floats value) { v[i / kLanes] = value; });
      };
      block + kBlock <= width ? read(kBlock) : read(width - block);
      rotate(v);
#pragma GCC unroll 16
      for (int i = 0; i < kBlock / kLanes; ++i) {
        store(work + block + i * kLanes, v[i]);
        block_peak = max(block_peak, abs(v[i]));
      }
      peak = max(peak, block_peak);
      poison += v[0] * 0.f;  // a NaN reaches every output of its block
    }
    const float step = highest_lane(peak) / 127 + sum(poison);
    store_rounded<kPerWord>(work, padded, step > 1e-30f ? 1 / step : 0, offset, to);
    return step * 0.08838834764831845f;
  }
};

template <class Format>
constexpr int words_for(int width) {
  return round_up(width, Format::kBlock) / Format::kPerWord;
}

template <class Format>
void quantize_rows(const float* x, float* words, float* scales, int64_t rows, int width,
                   int threads) {
  const int depth = words_for<Format>(width);
  const Scratch<float> work(threads, depth * Format::kPerWord);
  for_rows(rows, threads, [&](int64_t row) {
    scales[row] = Format::quantize(x + row * width, nullptr, width, 0, work[this_thread()],
                                   words + row * depth);
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
