// The tests compile this file for the CPU too, with a `launch` and a `__half` of their own.
#include "cuda/launch.h"

#ifdef __CUDACC__
#include "cuda/runtime.cuh"
#endif
#include "cuda/embed.cuh"
#include "cuda/gibbs.cuh"

namespace maskscore::cuda {

void embed(const int32_t* ids, const int32_t* positions, const void* word_table,
           const void* position_table, const float* gain, const float* shift, float epsilon,
           void* out, int64_t rows, int width, bool half, void* stream) {
  const auto as = [&](auto element) {
    using T = decltype(element);
    launch(embed_kernel<T>, blocks_for(rows), kBlock, stream, ids, positions,
           static_cast<const T*>(word_table), static_cast<const T*>(position_table), gain, shift,
           epsilon, static_cast<T*>(out), rows, width);
  };
  half ? as(__half{}) : as(float{});
}

void expand(const void* sources, const Copy* copies, const int32_t* row_starts, void* out,
            int64_t copy_count, int longest, int row_bytes, void* stream) {
  const auto as = [&](auto word) {
    using Word = decltype(word);
    launch(expand_kernel<Word>, blocks_for(copy_count * longest), kBlock, stream,
           static_cast<const Word*>(sources), copies, row_starts, static_cast<Word*>(out),
           copy_count, longest, row_bytes / int{sizeof(Word)});
  };
  row_bytes % sizeof(WideWord) == 0 ? as(WideWord{}) : as(uint16_t{});
}

void choose(const Chains& chains, void* stream) {
  launch(choose_kernel, blocks_for(chains.count), kBlock, stream, chains);
}

void draw(const Chains& chains, const float* logits, const float* normalizers, void* stream) {
  launch(draw_kernel, chains.count, draw_threads(chains.vocabulary), stream, chains, logits,
         normalizers);
}

void update(const Chains& chains, void* stream) {
  launch(update_kernel, blocks_for(chains.count), kBlock, stream, chains);
}

}  // namespace maskscore::cuda
