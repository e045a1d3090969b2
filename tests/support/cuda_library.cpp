// The CUDA kernels and their launch code, built for the CPU and exported for ctypes.
#include "cuda_on_cpu.h"
// clang-format off
#include "cuda/launch.cu"
// clang-format on

extern "C" {
auto* embed = &maskscore::cuda::embed;
auto* expand = &maskscore::cuda::expand;
auto* choose = &maskscore::cuda::choose;
auto* draw = &maskscore::cuda::draw;
auto* update = &maskscore::cuda::update;
}
