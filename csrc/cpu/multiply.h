// The small fp32 product inside attention and the head. Its left operand is read where it lies.
#pragma once

#include "cpu/simd.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// A tile of sums fills three quarters of the registers.
constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;
constexpr int kPanel = kTileVectors * kLanes;

struct Strided {
  const float* data;
  int64_t row_stride, depth_stride;
};

template <int Rows, int Vectors>
void multiply_tile(Strided a, const float* b, float* c, int rows, int vectors, int depth) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tile<Rows - 1, Vectors>(a, b, c, rows, vectors, depth);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_tile<Rows, Vectors - 1>(a, b, c, rows, vectors, depth);
  }
  Floats sums[Rows][Vectors] = {};
  for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const float left = a.data[r * a.row_stride + k * a.depth_stride];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] += left * load(b + k * kPanel + v * kLanes);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) store(c + r * kPanel + v * kLanes, sums[r][v]);
  }
}

// c[rows, columns] = a[rows, depth] b[depth, columns]. b and c are panels: their rows are kPanel
// floats apart, and are read and written in whole vectors.
inline void multiply(Strided a, const float* b, float* c, int rows, int columns, int depth) {
  for (int row = 0; row < rows; row += kTileRows) {
    multiply_tile<kTileRows, kTileVectors>(
        {a.data + row * a.row_stride, a.row_stride, a.depth_stride}, b, c + row * kPanel,
        rows - row, ceil_div(columns, kLanes), depth);
  }
}

// panel[depth, rows] = scale * transpose(from[rows, depth]), zero up to a whole vector of rows.
inline void pack_transposed(const float* from, int64_t stride, int rows, int depth, float scale,
                            float* panel) {
  for (int row = 0; row < rows; row += kLanes) {
    for_vectors(depth, [&](int k, int count) __attribute__((always_inline)) {
      Floats block[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        block[i] = row + i < rows ? load(from + (row + i) * stride + k, count) * scale : Floats{};
      }
      transpose(block);
      for (int i = 0; i < count; ++i) store(panel + (k + i) * kPanel + row, block[i]);
    });
  }
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
