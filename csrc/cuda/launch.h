// Launches on a stream of the current device, and returns at once. Throws if a launch is refused.
// Shapes are checked by the caller, in ops/cuda.py.
#pragma once

#include "common/batch.h"

namespace maskscore::cuda {

void embed(const int32_t* ids, const int32_t* positions, const void* word_table,
           const void* position_table, const float* gain, const float* shift, float epsilon,
           void* out, int64_t rows, int width, bool half, void* stream);

void expand(const void* sources, const Copy* copies, const int32_t* row_starts, void* out,
            int64_t copy_count, int longest, int row_bytes, void* stream);

}  // namespace maskscore::cuda
