// Launches on a stream of the current device, and returns at once. Throws if a launch is refused.
// Shapes are checked by the caller, in maskscore/ops.
#pragma once

#include "common/gibbs.h"

namespace maskscore::cuda {

void embed(const int32_t* ids, const int32_t* positions, const void* word_table,
           const void* position_table, const float* gain, const float* shift, float epsilon,
           void* out, int64_t rows, int width, bool half, void* stream);

void expand(const void* sources, const Copy* copies, const int32_t* row_starts, void* out,
            int64_t copy_count, int longest, int row_bytes, void* stream);

// `chains` is on the host, and points to arrays on the device.
void choose(const Chains& chains, void* stream);
void draw(const Chains& chains, const float* logits, const float* normalizers, void* stream);
void update(const Chains& chains, void* stream);

}  // namespace maskscore::cuda
