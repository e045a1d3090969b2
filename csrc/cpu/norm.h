// x[rows, width] = layer_norm(x + residual), in place. The residual may be null,
// or may be left holding the sum.
#pragma once

#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

inline void add_norm_row(const float* x, const float* residual, const float* gain,
                         const float* shift, float epsilon, float* out, int width,
                         float* kept_sum = nullptr) {
  Floats total{};
  for_vectors(width, [&](int i, int count) {
    const Floats value = load(x + i, count) + (residual ? load(residual + i, count) : Floats{});
    store(out + i, value, count);
    if (kept_sum) store(kept_sum + i, value, count);
    total += value;
  });
  const float mean = sum(total) / width;

  // A second pass, since the mean of squares less the squared mean cancels badly.
  Floats squares{};
  for_vectors(width, [&](int i, int count) {
    Floats centred = load(out + i, count) - mean;
    for (int lane = count; lane < kLanes; ++lane) centred[lane] = 0;
    squares += centred * centred;
  });
  const float scale = 1.f / __builtin_sqrtf(sum(squares) / width + epsilon);

  for_vectors(width, [&](int i, int count) {
    const Floats unit = (load(out + i, count) - mean) * scale;
    store(out + i, unit * load(gain + i, count) + load(shift + i, count), count);
  });
}

inline void add_norm(float* x, float* residual, bool keeps_sum, const float* gain,
                     const float* shift, float epsilon, int64_t rows, int width, int threads) {
  for_rows(rows, threads, [=](int64_t row) {
    float* added = residual ? residual + row * width : nullptr;
    add_norm_row(x + row * width, added, gain, shift, epsilon, x + row * width, width,
                 keeps_sum ? added : nullptr);
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
