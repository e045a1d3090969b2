// Stands in for csrc/cuda/runtime.cuh: one OS thread per CUDA thread, blocks one after another.
#pragma once

#include <barrier>
#include <cmath>
#include <deque>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
using __half = _Float16;

struct Index {
  unsigned x;
};
inline thread_local Index threadIdx, blockIdx, blockDim;
inline thread_local std::barrier<>* this_block;

inline void __syncthreads() { this_block->arrive_and_wait(); }

struct Warp {
  std::barrier<> barrier{32};
  float lanes[32];
};
inline thread_local Warp* this_warp;

inline float __shfl_xor_sync(unsigned, float value, int distance) {
  this_warp->lanes[threadIdx.x % 32] = value;
  this_warp->barrier.arrive_and_wait();
  value = this_warp->lanes[(threadIdx.x % 32) ^ distance];
  this_warp->barrier.arrive_and_wait();
  return value;
}

// Within a block, warps run freely between calls of __syncthreads.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void*,
            Arguments... arguments) {
  std::deque<Warp> warps(threads / 32);
  std::barrier<> block(threads);
  std::vector<std::jthread> pool;
  for (unsigned thread = 0; thread < threads; ++thread) {
    pool.emplace_back([=, &warps, &block] {
      threadIdx.x = thread, blockDim.x = threads, this_block = &block;
      this_warp = &warps[thread / 32];
      for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        kernel(arguments...);
        __syncthreads();  // the blocks take turns with the shared memory
      }
    });
  }
}
