// out[rows, outputs] = activation(x[rows, inputs] weight' + bias) in integers, summed exactly.
// With a base: activation(base_out + (x - base_x) weight'), each row against its own base row.
// Rescaling and the activation follow each tile, while it is still in L1.
#pragma once

#include "cpu/activation.h"
#include "cpu/multiply.h"
#include "cpu/norm.h"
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

// Some rows of a batch, each with its base row.
struct Selection {
  const int32_t* rows;       // null for the range from `first` on
  const int32_t* base_rows;  // for every row of the batch; null without a base
  int64_t first, count;

  int64_t row(int64_t i) const { return rows ? rows[first + i] : first + i; }
  int64_t base_row(int64_t i) const { return base_rows[row(i)]; }
};

// Room for `rows` rows of integers, for each of `teams` groups of threads.
template <class Format>
struct Operands {
  Operands(int teams, int threads, int64_t rows, int inputs)
      : words(teams, rows * words_for<Format>(inputs)),
        scales(teams, rows),
        work(threads, round_up(inputs, Format::kBlock)) {}

  Scratch<float> words, scales, work;
};

// Threads that work on one selection: all of them, or one alone.
struct Team {
  int index, threads;
};

// `in(i)` and `out(i)` give the address of the selection's i-th row.
template <class Format, class In, class Out>
void project_rows(const Product& product, int activation, Selection selection, In in, Out out,
                  const Operands<Format>& operands, Team team) {
  const int inputs = product.inputs, outputs = product.outputs, depth = words_for<Format>(inputs);
  float *left = operands.words[team.index], *row_scales = operands.scales[team.index];
  const auto base_in = [&](int64_t i) {
    return product.base_x ? product.base_x + selection.base_row(i) * inputs : nullptr;
  };
  for_rows(selection.count, team.threads, [&](int64_t i) {
    row_scales[i] = Format::quantize(in(i), base_in(i), inputs, Format::kLeftOffset,
                                     operands.work[team.index + this_thread()], left + i * depth);
  });

  const int64_t panels = ceil_div(outputs, kPanel), panel_size = panel_words<Format>(inputs);
  const int64_t step = min<int64_t>(64, ceil_div(4 * kPanel, ceil_div(selection.count, kTileRows)));
  for_tasks(panels, team.threads, [&](int64_t index, int) {
    const int64_t column = index * kPanel;
    const int columns = min<int64_t>(kPanel, outputs - column);
    const float *panel = product.packed + index * panel_size, *scales = panel + depth * kPanel;
    Ahead next_panel = {reinterpret_cast<const char*>(panel + panel_size), step};

    for (int64_t tile = 0; tile < selection.count; tile += kTileRows) {
      const int rows = min<int64_t>(kTileRows, selection.count - tile);
      const float* addends[kTileRows];
      float* results[kTileRows];
      for (int r = 0; r < rows; ++r) {
        addends[r] =
            column + (product.base_out ? product.base_out + selection.base_row(tile + r) * outputs
                                       : product.bias);
        results[r] = column + out(tile + r);
        for (int i = 0; i < kPanel; i += kFloatsPerLine) {
          __builtin_prefetch(addends[r] + i, 0, 2);
          __builtin_prefetch(results[r] + i, 0, 2);
        }
      }
      alignas(64) float sums[kTileRows * kPanel];
      multiply_tile<Format>({left + tile * depth, depth, 1}, panel, sums, rows,
                            ceil_div(columns, kLanes), depth, next_panel);
      next_panel.data += step * depth;

      for_vectors(columns, [&](int i, int lanes) __attribute__((always_inline)) {
        const Floats scale = load(scales + i);
        const Ints offset = Ints(load(scales + kPanel + i));
        for (int r = 0; r < rows; ++r) {
          const Floats sum =
              __builtin_convertvector(Ints(load(sums + r * kPanel + i)) - offset, Floats);
          const Floats y = sum * (scale * row_scales[tile + r]) + load(addends[r] + i, lanes);
          store(results[r] + i, activated(y, activation), lanes);
        }
      });
    }
  });
}

// With enough rows, each thread takes blocks of its own, which stay in its cache while the weights
// pass by. With few, reading the weights is the cost, so the threads share out those instead.
class Blocks {
 public:
  Blocks(int64_t rows, int threads) : rows_(rows), threads_(threads) {
    const int64_t count = round_up(ceil_div(rows, kMostRows), threads);
    alone_ = rows >= kFewestRows * threads;
    size = alone_ ? round_up(ceil_div(rows, count), kTileRows) : rows;
    teams = alone_ ? threads : 1;
  }

  // Calls body(first, count, team).
  template <class Body>
  void run(Body body) const {
    if (!alone_) return body(0, rows_, Team{0, threads_});
    for_tasks(ceil_div(rows_, size), threads_, [&](int64_t block, int thread) {
      body(block * size, min(size, rows_ - block * size), Team{thread, 1});
    });
  }

  int64_t size;
  int teams;

 private:
  static constexpr int kFewestRows = 48, kMostRows = 132;
  int64_t rows_;
  int threads_;
  bool alone_;
};

template <class Format>
void project(const float* x, const Product* product, int activation, const int32_t* rows,
             const int32_t* base_rows, float* out, int64_t count, int threads) {
  const Blocks blocks(count, threads);
  const Operands<Format> operands(blocks.teams, threads, blocks.size, product->inputs);
  blocks.run([&](int64_t first, int64_t size, Team team) {
    const Selection part = {rows, base_rows, first, size};
    project_rows<Format>(
        *product, activation, part, [&](int64_t i) { return x + part.row(i) * product->inputs; },
        [&](int64_t i) { return out + part.row(i) * product->outputs; }, operands, team);
  });
}

// All of a layer that follows attention. The wide rows between `up` and `down` exist only for the
// blocks in hand.
template <class Format>
void finish_layer(const float* context, const float* residual, const Product* output,
                  const float* first_gain, const float* first_shift, float first_epsilon,
                  const Product* up, int activation, const Product* down, const float* last_gain,
                  const float* last_shift, float last_epsilon, const int32_t* rows,
                  const int32_t* base_rows, float* out, int64_t count, int threads) {
  const Blocks blocks(count, threads);
  const int64_t width = output->outputs;
  // A stride of a multiple of 4 KB would put a tile's rows in the same sets of the cache.
  const int64_t inner_stride = up->outputs + kFloatsPerLine;
  const Operands<Format> operands(blocks.teams, threads, blocks.size, max(width, up->outputs));
  const Scratch<float> middles(blocks.teams, blocks.size * width),
      inners(blocks.teams, blocks.size * inner_stride);

  blocks.run([&](int64_t first, int64_t size, Team team) {
    const Selection part = {rows, base_rows, first, size};
    const auto in = [&](int64_t i) { return context + part.row(i) * width; };
    const auto middle = [&](int64_t i) { return middles[team.index] + i * width; };
    const auto inner = [&](int64_t i) { return inners[team.index] + i * inner_stride; };
    const auto result = [&](int64_t i) { return out + part.row(i) * width; };

    project_rows<Format>(*output, kNone, part, in, middle, operands, team);
    for_rows(size, team.threads, [&](int64_t i) {
      add_norm_row(middle(i), residual + part.row(i) * width, first_gain, first_shift,
                   first_epsilon, middle(i), width);
    });
    project_rows<Format>(*up, activation, part, middle, inner, operands, team);
    project_rows<Format>(*down, kNone, part, inner, result, operands, team);
    for_rows(size, team.threads, [&](int64_t i) {
      add_norm_row(result(i), middle(i), last_gain, last_shift, last_epsilon, result(i), width);
    });
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
