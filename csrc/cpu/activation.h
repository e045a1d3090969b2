// x[rows, width] = activation(x), in place.
#pragma once

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// gelu(x) = max(x, 0) - |x| Phi(-|x|), with a polynomial for log2 Phi. Within 7e-7 of erf's.
MASKSCORE_INLINE Floats gelu(Floats x) {
  const Floats a = abs(x);
  Floats p = a * -0.00047885266f + 0.0071269537f;
  p = p * a - 0.051944697f;
  p = p * a - 0.45984855f;
  p = p * a - 1.1508638f;
  p = p * a - 1.0000245f;
  return max(Floats{}, x) - a * exp2(p);
}

MASKSCORE_INLINE Floats gelu_tanh(Floats x) {
  const Floats a = abs(x);
  const Floats tail = exp2(a * (a * a * 0.044715f + 1.f) * (-2.f * 0.7978845608f * kLog2E));
  return max(Floats{}, x) - a * tail / (tail + 1.f);
}

MASKSCORE_INLINE Floats activated(Floats x, int activation) {
  if (activation == kNone) return x;
  if (activation == kGelu) return gelu(x);
  return activation == kGeluTanh ? gelu_tanh(x) : max(Floats{}, x);
}

inline void activate(float* x, int64_t rows, int width, int activation, int threads) {
  for_rows(rows, threads, [=](int64_t row) {
    float* values = x + row * width;
    for_vectors(width, [=](int i, int count) {
      store(values + i, activated(load(values + i, count), activation), count);
    });
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
