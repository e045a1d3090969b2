#include "cpu/kernels.h"

namespace maskscore::cpu {

// clang-format off
namespace baseline { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace avx512 { extern const Kernels kernels; }
// clang-format on

const Kernels* const* supported() {
  static const Kernels* found[4];
  int count = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    found[count++] = &avx512::kernels;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found[count++] = &avx2::kernels;
  }
#endif
  found[count] = &baseline::kernels;
  return found;
}

}  // namespace maskscore::cpu
