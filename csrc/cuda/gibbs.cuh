// The steps of common/gibbs.h. They take nothing from the host that changes, so a graph can repeat
// them.
#pragma once

#include "common/gibbs.h"
#include "cuda/warp.cuh"

namespace maskscore::cuda {

struct WarpTeam {
  static constexpr int kSize = kWarp;
  int lane;
  __device__ float sum(float x) const { return warp_sum(x); }
  __device__ float highest(float x) const { return warp_highest(x); }
};

__global__ void choose_kernel(Chains chains) {
  if (warp_index() < chains.count && threadIdx.x % kWarp == 0) choose_site(chains, warp_index());
}

__global__ void draw_kernel(Chains chains, const float* logits, const float* normalizers) {
  const int64_t chain = warp_index();
  if (chain >= chains.count) return;
  draw_token(chains, chain, logits + chain * chains.vocabulary, normalizers[chain],
             WarpTeam{int(threadIdx.x % kWarp)});
}

__global__ void update_kernel(Chains chains) {
  if (warp_index() < chains.count && threadIdx.x % kWarp == 0) {
    update_chain(chains, warp_index(), nullptr);
  }
}

}  // namespace maskscore::cuda
