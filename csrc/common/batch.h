// The parts of a batch that host and device kernels both read. See Batch in ops/batch.py.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define MASKSCORE_INLINE __host__ __device__ __forceinline__
#else
#define MASKSCORE_INLINE inline __attribute__((always_inline))
#endif

namespace maskscore {

// A copy is its window's source rows, with a range of them swapped for masked source rows.
struct Copy {
  int32_t first_source, hide_start, hide_stop, first_masked_source;

  MASKSCORE_INLINE int64_t source(int32_t position) const {
    const bool hidden = position >= hide_start && position < hide_stop;
    return hidden ? first_masked_source + (position - hide_start) : first_source + position;
  }
};

}  // namespace maskscore
