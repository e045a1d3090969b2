// The inner loop of every product. Operands are rows of 32-bit words, each of which holds one
// float, two int16 or four int8. The left operand is read where it lies.
#pragma once

#include "cpu/simd.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// A tile of sums fills three quarters of the registers.
constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;
constexpr int kPanel = kTileVectors * kLanes;

struct Fp32 {
  static MASKSCORE_INLINE void add_product(Floats& sum, Floats a, Floats b) { sum += a * b; }
};

struct Strided {
  const float* data;
  int64_t row_stride, depth_stride;
};

// Memory to pull into L2 while a tile is computed, `step` bytes for each word of depth.
struct Ahead {
  const char* data = nullptr;
  int64_t step = 0;
};

template <class Format, int Rows = kTileRows, int Vectors = kTileVectors>
void multiply_tile(Strided a, const float* b, float* c, int rows, int vectors, int depth,
                   Ahead ahead) {
  if constexpr (Rows > 1) {
    if (rows < Rows) {
      return multiply_tile<Format, Rows - 1, Vectors>(a, b, c, rows, vectors, depth, ahead);
    }
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) {
      return multiply_tile<Format, Rows, Vectors - 1>(a, b, c, rows, vectors, depth, ahead);
    }
  }
  Floats sums[Rows][Vectors] = {};
  for (int64_t k = 0; k < depth; ++k) {
    Floats right[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) right[v] = load(b + k * kPanel + v * kLanes);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Floats left = splat_word(a.data + r * a.row_stride + k * a.depth_stride);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) Format::add_product(sums[r][v], left, right[v]);
    }
    __builtin_prefetch(ahead.data + k * ahead.step, 0, 2);
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) store(c + r * kPanel + v * kLanes, sums[r][v]);
  }
}

// c[rows, columns] = a[rows, depth] b[depth, columns]. b and c are panels: their rows are kPanel
// words apart, and are read and written in whole vectors.
template <class Format = Fp32>
void multiply(Strided a, const float* b, float* c, int rows, int columns, int depth) {
  for (int row = 0; row < rows; row += kTileRows) {
    const float* tile = a.data + row * a.row_stride;
    const Ahead next_tile = {reinterpret_cast<const char*>(tile + kTileRows * a.row_stride),
                             a.row_stride == depth ? 4 * kTileRows : 0};
    multiply_tile<Format>({tile, a.row_stride, a.depth_stride}, b, c + row * kPanel, rows - row,
                          ceil_div(columns, kLanes), depth, next_tile);
  }
}

// panel[depth, rows] = transpose(from[rows, depth]), zero up to a whole vector of rows.
inline void pack_transposed(const float* from, int64_t stride, int rows, int depth, float* panel) {
  for (int row = 0; row < rows; row += kLanes) {
    for_vectors(depth, [&](int k, int count) __attribute__((always_inline)) {
      Floats block[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        block[i] = row + i < rows ? load(from + (row + i) * stride + k, count) : Floats{};
      }
      transpose(block);
      for (int i = 0; i < count; ++i) store(panel + (k + i) * kPanel + row, block[i]);
    });
  }
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
