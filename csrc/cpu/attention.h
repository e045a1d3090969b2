// out[queries, heads * depth] = softmax(Q K') V within each copy and head, over packed rows.
// Scores are held as [key, query], one panel of queries at a time: the keys then need no packing,
// and the softmax no sums across lanes.
#pragma once

#include "cpu/multiply.h"
#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// Turns scores[keys, queries] into weights, and gives the reciprocal of each query's total.
inline void exponentiate(float* scores, int keys, int queries, float* reciprocals) {
  for (int query = 0; query < queries; query += kLanes) {
    float* column = scores + query;
    Floats even = load(column), odd = load(column + (keys - 1) * kPanel), total{};
    for (int key = 0; key + 1 < keys; key += 2) {
      even = max(even, load(column + key * kPanel));
      odd = max(odd, load(column + (key + 1) * kPanel));
    }
    const Floats highest = max(even, odd);
    for (int key = 0; key < keys; ++key) {
      const Floats weight = exp2((load(column + key * kPanel) - highest) * kLog2E);
      store(column + key * kPanel, weight);
      total += weight;
    }
    store(reciprocals + query, 1.f / total);
  }
}

// Cuts from[rows, width] into panels of columns, one after another.
inline void pack_panels(const float* from, int64_t stride, int rows, int width, float* panels) {
  for (int64_t row = 0; row < rows; ++row) {
    for_vectors(width, [&](int i, int count) {
      store(panels + (i / kPanel * int64_t{rows} + row) * kPanel + i % kPanel,
            load(from + row * stride + i, count));
    });
  }
}

inline void attend(const float* queries, const float* keys, const float* values, int64_t stride,
                   const int32_t* query_starts, int queries_per_start, const int32_t* key_starts,
                   float* out, int64_t copy_count, int longest, int heads, int depth, int threads) {
  const Scratch<float> query_panels(threads, depth * kPanel),
      score_panels(threads, longest * kPanel),
      value_panels(threads, longest * round_up(depth, kPanel));

  for_tasks(copy_count * heads, threads, [&](int64_t task, int thread) {
    const int64_t copy = task / heads, column = task % heads * depth;
    const int64_t key_offset = key_starts[copy] * stride + column;
    const int key_count = key_starts[copy + 1] - key_starts[copy];
    const int64_t stop = int64_t{query_starts[copy + 1]} * queries_per_start;
    float* scores = score_panels[thread];
    alignas(64) float reciprocals[kPanel], mixed[kPanel * kPanel];

    // A head's rows are too short for the processor's own prefetching.
    if (heads > 1) {
      for (int64_t row = key_starts[copy]; row < key_starts[copy + 1]; ++row) {
        for (int64_t i = column + depth; i < column + 2 * depth; i += kFloatsPerLine) {
          __builtin_prefetch(queries + row * stride + i, 0, 2);
          __builtin_prefetch(keys + row * stride + i, 0, 2);
          __builtin_prefetch(values + row * stride + i, 0, 2);
          __builtin_prefetch(out + row * heads * depth + i, 0, 2);
        }
      }
    }
    pack_panels(values + key_offset, stride, key_count, depth, value_panels[thread]);
    for (int64_t first = int64_t{query_starts[copy]} * queries_per_start; first < stop;
         first += kPanel) {
      const int count = min<int64_t>(kPanel, stop - first);
      pack_transposed(queries + first * stride + column, stride, count, depth,
                      query_panels[thread]);
      multiply({keys + key_offset, stride, 1}, query_panels[thread], scores, key_count, count,
               depth);
      exponentiate(scores, key_count, count, reciprocals);

      for (int64_t part = 0; part < depth; part += kPanel) {
        const int width = min<int>(kPanel, depth - part);
        multiply({scores, 1, kPanel}, value_panels[thread] + part * key_count, mixed, count, width,
                 key_count);
        for (int query = 0; query < count; ++query) {
          float* row = out + (first + query) * heads * depth + column + part;
          for_vectors(width, [&](int i, int lanes) {
            store(row + i, load(mixed + query * kPanel + i) * reciprocals[query], lanes);
          });
        }
      }
    }
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
