// The steps of common/gibbs.h, over every chain.
#pragma once

#include "common/gibbs.h"
#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

struct Alone {
  static constexpr int size = 1, lane = 0;
  float sum(float x) const { return x; }
  float highest(float x) const { return x; }
};

inline void choose(const Chains& chains) {
  for (int chain = 0; chain < chains.count; ++chain) choose_site(chains, chain);
}

// logits[count, vocabulary] are those of the chains from `first` on.
inline void draw(const Chains& chains, const float* logits, const float* normalizers, int first,
                 int count, int threads) {
  for_tasks(count, threads, [&](int64_t i, int) {
    draw_token(chains, first + i, logits + i * chains.vocabulary, normalizers[i], Alone{});
  });
}

inline void update(const Chains& chains, const float* gains) {
  for (int chain = 0; chain < chains.count; ++chain) update_chain(chains, chain, gains);
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
