// For kernels that give one warp to each row or chain. Nothing here or in the kernels needs a CUDA
// header, so the tests also compile them for the CPU.
#pragma once

#include "common/batch.h"

namespace maskscore::cuda {

constexpr int kWarp = 32, kWarpsPerBlock = 4, kBlock = kWarp * kWarpsPerBlock;

inline unsigned blocks_for(int64_t rows) { return (rows + kWarpsPerBlock - 1) / kWarpsPerBlock; }

__device__ inline int64_t warp_index() {
  return int64_t{blockIdx.x} * kWarpsPerBlock + threadIdx.x / kWarp;
}

__device__ inline float warp_sum(float x) {
  for (int step = kWarp / 2; step > 0; step /= 2) x += __shfl_xor_sync(0xffffffffu, x, step);
  return x;
}

__device__ inline float warp_highest(float x) {
  for (int step = kWarp / 2; step > 0; step /= 2) {
    x = fmaxf(x, __shfl_xor_sync(0xffffffffu, x, step));
  }
  return x;
}

}  // namespace maskscore::cuda
