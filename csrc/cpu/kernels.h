// The CPU kernels of one instruction set. Shapes are checked by the caller, in maskscore/ops.
#pragma once

#include <cstdint>

#include "common/gibbs.h"

namespace maskscore::cpu {

// The order of ACTIVATIONS in ops/weights.py.
enum Activation : int { kNone = -1, kGelu, kGeluTanh, kRelu };

// As _Product in ops/formats.py. The base is null for a plain product.
struct Product {
  const float *packed, *bias, *base_x, *base_out;
  int64_t outputs, inputs;
};

// All null where a format would be no faster than oneDNN in fp32.
struct ProductKernels {
  int64_t (*packed_words)(int outputs, int inputs);
  void (*pack)(const float* weight, float* packed, int outputs, int inputs, int threads);
  void (*project)(const float* x, const Product* product, int activation, const int32_t* rows,
                  const int32_t* base_rows, float* out, int64_t count, int threads);
  void (*finish_layer)(const float* context, float* residual, bool keeps_stream,
                       const Product* output, const float* first_gain, const float* first_shift,
                       float first_epsilon, const Product* up, int activation, const Product* down,
                       const float* last_gain, const float* last_shift, float last_epsilon,
                       const int32_t* rows, const int32_t* base_rows, float* out, int64_t count,
                       int threads);
};

// As _AttendOptions in ops/cpu.py. Only for rows that attend to their own copy.
struct AttendOptions {
  const float* rotary;                     // or null; turns the queries and keys in place
  const int32_t *read_starts, *read_rows;  // or null; no other rows are needed
  int64_t reach;                           // or -1
};

using Attend = void(float* queries, float* keys, const float* values, int64_t stride,
                    const int32_t* query_starts, int queries_per_start, const int32_t* key_starts,
                    float* out, int64_t copy_count, int longest, int heads, int depth,
                    const AttendOptions* options, int threads);

struct Kernels {
  const char* name;

  void (*embed)(const int32_t* ids, const int32_t* positions, const float* word_table,
                const float* position_table, const float* gain, const float* shift, float epsilon,
                float* out, int64_t rows, int width, int threads);

  void (*expand)(const float* sources, const Copy* copies, const int32_t* row_starts, float* out,
                 int64_t copy_count, int width, int threads);

  void (*activate)(float* x, int64_t rows, int width, int activation, int threads);

  void (*gate)(const float* x, float* out, int64_t rows, int width, int activation, int threads);

  void (*add_norm)(float* x, float* residual, bool keeps_sum, const float* gain, const float* shift,
                   float epsilon, int64_t rows, int width, int threads);

  Attend *attend, *attend_int16;  // the latter is null where `int16` is

  void (*head)(const float* x, const float* weight, const float* words, const float* scales,
               const float* bias, const int32_t* targets, float* logprobs, float* normalizers,
               float* entropies, int32_t* ranks, int32_t* predicted, float* logits, int64_t reads,
               int vocabulary, int width, int threads);

  int (*head_words)(int width);
  void (*quantize_for_head)(const float* x, float* words, float* scales, int64_t rows, int width,
                            int threads);

  void (*choose)(const Chains* chains);
  void (*draw)(const Chains* chains, const float* logits, const float* normalizers, int first,
               int count, int threads);
  void (*update)(const Chains* chains, const float* gains);

  ProductKernels fp32, int16, int8, int7;
};

// The kernel sets that this processor can run, fastest first, then a null pointer.
const Kernels* const* supported();

}  // namespace maskscore::cpu
