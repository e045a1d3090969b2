// From ids to source rows, and from source rows to the rows of every copy. One warp per row.
#pragma once

#include "cuda/warp.cuh"

namespace maskscore::cuda {

// out[rows, width] = layer_norm(word_table[ids] + position_table[positions]), computed in fp32.
template <class T>
__global__ void embed_kernel(const int32_t* ids, const int32_t* positions, const T* word_table,
                             const T* position_table, const float* gain, const float* shift,
                             float epsilon, T* out, int64_t rows, int width) {
  const int64_t row = warp_index();
  if (row >= rows) return;
  const int lane = threadIdx.x % kWarp;
  const T* word = word_table + int64_t{ids[row]} * width;
  const T* position = position_table + int64_t{positions[row]} * width;
  const auto value = [=](int i) { return float(word[i]) + float(position[i]); };

  float total = 0, squares = 0;
  for (int i = lane; i < width; i += kWarp) total += value(i);
  const float mean = warp_sum(total) / width;
  for (int i = lane; i < width; i += kWarp) squares += (value(i) - mean) * (value(i) - mean);
  const float scale = 1.f / sqrtf(warp_sum(squares) / width + epsilon);
  for (int i = lane; i < width; i += kWarp) {
    out[row * width + i] = T((value(i) - mean) * scale * gain[i] + shift[i]);
  }
}

struct alignas(16) WideWord {
  uint32_t parts[4];
};

// out[rows, words] = sources[the source of each row]. Launched over copy_count * longest warps.
template <class Word>
__global__ void expand_kernel(const Word* __restrict__ sources, const Copy* copies,
                              const int32_t* row_starts, Word* __restrict__ out, int64_t copy_count,
                              int longest, int words) {
  const int64_t copy = warp_index() / longest;
  const int position = warp_index() % longest;
  if (copy >= copy_count) return;
  const int64_t row = int64_t{row_starts[copy]} + position;
  if (row >= row_starts[copy + 1]) return;
  const Word* source = sources + copies[copy].source(position) * words;
  for (int i = threadIdx.x % kWarp; i < words; i += kWarp) out[row * words + i] = source[i];
}

}  // namespace maskscore::cuda
