// From ids to source rows, and from source rows to the rows of every copy.
#pragma once

#include "cpu/norm.h"

namespace maskscore::cpu::MASKSCORE_ISA {

inline void embed(const int32_t* ids, const int32_t* positions, const float* word_table,
                  const float* position_table, const float* gain, const float* shift, float epsilon,
                  float* out, int64_t rows, int width, int threads) {
  for_rows(rows, threads, [=](int64_t row) {
    add_norm_row(word_table + int64_t{ids[row]} * width,
                 position_table + int64_t{positions[row]} * width, gain, shift, epsilon,
                 out + row * width, width);
  });
}

inline void expand(const float* sources, const Copy* copies, const int32_t* row_starts, float* out,
                   int64_t copy_count, int width, int threads) {
  for_tasks(copy_count, threads, [=](int64_t copy, int) {
    for (int64_t row = row_starts[copy]; row < row_starts[copy + 1]; ++row) {
      const int64_t source = copies[copy].source(row - row_starts[copy]);
      std::memcpy(out + row * width, sources + source * width, width * sizeof(float));
    }
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
