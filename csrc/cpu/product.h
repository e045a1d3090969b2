// out[rows, outputs] = activation(x[rows, inputs] weight' + bias) in integers, summed exactly.
// With a base: activation(base_out + (x - base_x) weight'), each row against its own base row.
// Rescaling and the activation follow each tile, while it is still in L1.
#pragma once

#include "cpu/activation.h"
#include "cpu/multiply.h"
#include "cpu/quantize.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// A packed panel: its words, then a row of scales, then what the left offset adds to each sum.
template <class Format>
constexpr int64_t panel_words(int inputs) {
  return int64_t{words_for<Format>(inputs) + 2} * kPanel;
}

template <class Format>
int64_t packed_words(int outputs, int inputs) {
  return ceil_div(outputs, kPanel) * panel_words<Format>(inputs);
}

template <class Format>
void pack(const float* weight, float* packed, int outputs, int inputs, int threads) {
  const int depth = words_for<Format>(inputs);
  const Scratch<float> work(threads, depth * Format::kPerWord), rows(threads, kPanel * depth);
  for_tasks(ceil_div(outputs, kPanel), threads, [&](int64_t index, int thread) {
    float* panel = packed + index * panel_words<Format>(inputs);
    float* scales = panel + depth * kPanel;
    for (int i = 0; i < kPanel; ++i) {
      const float* row = weight + min<int64_t>(index * kPanel + i, outputs - 1) * inputs;
      scales[i] = Format::quantize(row, nullptr, inputs, 0, work[thread], rows[thread] + i * depth);
    }
    pack_transposed(rows[thread], depth, kPanel, depth, panel);
    const Floats offsets = Floats(Bits{} + Format::kLeftOffset * 0x01010101u);
    for (int column = 0; column < kPanel; column += kLanes) {
      Floats added{};
      for (int k = 0; k < depth; ++k) {
        Format::add_product(added, offsets, load(panel + k * kPanel + column));
      }
      store(scales + kPanel + column, added);
    }
  });
}

// Rows at a time, so that their integers stay in L2 while the weights pass by.
constexpr int kChunkBytes = 384 << 10;

// `rows` lists the rows to compute, or is null for the first `count`.
template <class Format>
void project(const float* x, const float* packed, const float* bias, const float* base_x,
             const float* base_out, const int32_t* base_rows, const int32_t* rows, float* out,
             int64_t count, int outputs, int inputs, int activation, int threads) {
  const int depth = words_for<Format>(inputs);
  const Scratch<float> left(1, count * depth), row_scales(1, count);
  const Scratch<float> work(threads, depth * Format::kPerWord);
  const auto row_at = [=](int64_t i) { return rows ? rows[i] : i; };

  for_rows(count, threads, [&](int64_t i) {
    const int64_t row = row_at(i);
    const float* base = base_x ? base_x + int64_t{base_rows[row]} * inputs : nullptr;
    row_scales[0][i] = Format::quantize(x + row * inputs, base, inputs, Format::kLeftOffset,
                                        work[this_thread()], left[0] + i * depth);
  });

  const int64_t panels = ceil_div(outputs, kPanel), panel_size = panel_words<Format>(inputs);
  const int64_t chunks = ceil_div(count, max(192, kChunkBytes / (4 * depth)));
  const int64_t chunk_rows = round_up(ceil_div(count, chunks), kTileRows);
  for_tasks(chunks * panels, threads, [&](int64_t task, int) {
    const int64_t first = task / panels * chunk_rows, stop = min(first + chunk_rows, count);
    const int64_t column = task % panels * kPanel;
    const int columns = min<int64_t>(kPanel, outputs - column);
    const float* panel = packed + task % panels * panel_size;
    const float* scales = panel + depth * kPanel;
    Ahead next_panel = {reinterpret_cast<const char*>(packed + (task + 1) % panels * panel_size),
                        min<int64_t>(64, ceil_div(4 * kPanel * kTileRows, chunk_rows))};
    const auto addend = [=](int64_t row) {
      return (base_out ? base_out + int64_t{base_rows[row]} * outputs : bias) + column;
    };

    for (int64_t tile = first; tile < stop; tile += kTileRows) {
      const int tile_rows = min<int64_t>(kTileRows, stop - tile);
      for (int r = 0; r < tile_rows; ++r) {
        const int64_t row = row_at(tile + r);
        for (int i = 0; i < kPanel; i += 16) {
          __builtin_prefetch(addend(row) + i, 0, 2);
          __builtin_prefetch(out + row * outputs + column + i, 0, 2);
        }
      }
      alignas(64) float sums[kTileRows * kPanel];
      multiply_tile<Format>({left[0] + tile * depth, depth, 1}, panel, sums, tile_rows,
                            ceil_div(columns, kLanes), depth, next_panel);
      next_panel.data += next_panel.step * depth;

      for (int r = 0; r < tile_rows; ++r) {
        const int64_t row = row_at(tile + r);
        const float *from = addend(row), row_scale = row_scales[0][tile + r];
        float* to = out + row * outputs + column;
        for_vectors(columns, [&](int i, int lanes) __attribute__((always_inline)) {
          const Ints sum = Ints(load(sums + r * kPanel + i)) - Ints(load(scales + kPanel + i));
          const Floats scale = load(scales + i) * row_scale;
          const Floats y = __builtin_convertvector(sum, Floats) * scale + load(from + i, lanes);
          store(to + i, activated(y, activation), lanes);
        });
      }
    }
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
