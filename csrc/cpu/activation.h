// x[rows, width] = activation(x), in place. A gate multiplies that by the rest of the row.
#pragma once

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// gelu(x) = max(x, 0) - |x| Phi(-|x|), with a polynomial for log2 Phi. Within 7e-7 of erf's.
template <int N>
MASKSCORE_INLINE void gelu(Floats (&x)[N]) {
  Floats a[N], p[N];
  each<N>([&](int i) { a[i] = abs(x[i]), p[i] = a[i] * -0.00047885266f + 0.0071269537f; });
  each<N>([&](int i) { p[i] = p[i] * a[i] - 0.051944697f; });
  each<N>([&](int i) { p[i] = p[i] * a[i] - 0.45984855f; });
  each<N>([&](int i) { p[i] = p[i] * a[i] - 1.1508638f; });
  each<N>([&](int i) { p[i] = p[i] * a[i] - 1.0000245f; });
  exp2(p);
  each<N>([&](int i) { x[i] = max(Floats{}, x[i]) - a[i] * p[i]; });
}

MASKSCORE_INLINE Floats gelu_tanh(Floats x) {
  const Floats a = abs(x);
  const Floats tail = exp2(a * (a * a * 0.044715f + 1.f) * (-2.f * 0.7978845608f * kLog2E));
  return max(Floats{}, x) - a * tail / (tail + 1.f);
}

template <int N>
MASKSCORE_INLINE void activate_all(Floats (&x)[N], int activation) {
  if (activation == kGelu) gelu(x);
  if (activation == kGeluTanh) each<N>([&](int i) { x[i] = gelu_tanh(x[i]); });
  if (activation == kRelu) each<N>([&](int i) { x[i] = max(Floats{}, x[i]); });
}

MASKSCORE_INLINE Floats activated(Floats x, int activation) {
  Floats one[] = {x};
  activate_all(one, activation);
  return one[0];
}

inline void activate(float* x, int64_t rows, int width, int activation, int threads) {
  for_rows(rows, threads, [=](int64_t row) {
    float* values = x + row * width;
    for_vectors(width, [=](int i, int count) {
      store(values + i, activated(load(values + i, count), activation), count);
    });
  });
}

// out[width] = activation(x[:width]) * x[width:]. `out` may be x.
inline void gate_row(const float* x, float* out, int width, int activation) {
  int done = 0;
  for (; done + 4 * kLanes <= width; done += 4 * kLanes) {
    Floats y[4];
    each<4>([&](int v) { y[v] = load(x + done + v * kLanes); });
    activate_all(y, activation);
    each<4>(
        [&](int v) { store(out + done + v * kLanes, y[v] * load(x + width + done + v * kLanes)); });
  }
  for_vectors(width - done, [=](int i, int count) {
    const Floats value = activated(load(x + done + i, count), activation);
    store(out + done + i, value * load(x + width + done + i, count), count);
  });
}

inline void gate(const float* x, float* out, int64_t rows, int width, int activation, int threads) {
  for_rows(rows, threads, [=](int64_t row) {
    gate_row(x + 2 * row * width, out + row * width, width, activation);
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
