// From x[reads, width] and weight[vocabulary, width]: each target's log-probability and rank, the
// first choice and the entropy. Logits exist one slice of the vocabulary at a time, unless
// `logits` is given. The weights are read in place, so a tied embedding table is held once.
// Given `words` and `scales`, the weights in int16, only the targets' logits are computed in fp32.
#pragma once

#include "cpu/kernels.h"
#include "cpu/multiply.h"
#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

using HeadFormat = Int16<false>;
constexpr int kSlice = 128 * kTileRows<HeadFormat>;

inline int head_words(int width) { return words_for<HeadFormat>(width); }

inline void quantize_for_head(const float* x, float* words, float* scales, int64_t rows, int width,
                              int threads) {
  const Scratch<float> work(threads, round_up(width, kBlock));
  for_rows(rows, threads, [&](int64_t row) {
    scales[row] = quantize<HeadFormat>(x + row * width, nullptr, width, 0, work[this_thread()],
                                       words + row * head_words(width));
  });
}

// One slice of the vocabulary, for a vector of reads. Sums are of exp(logit - highest).
struct SliceSummary {
  Floats highest, total, weighted_gaps;
  Ints best, ahead;
};

inline SliceSummary summarize(const float* logits, int first, int count, Ints targets,
                              Floats target_logits) {
  SliceSummary s = {splat(-kInfinity), {}, {}, Ints{} + first, {}};
  for (int i = 0; i < count; ++i) {
    const Floats logit = load(logits + i * kPanel);
    const Ints id = Ints{} + (first + i);
    s.best = logit > s.highest ? id : s.best;
    s.highest = max(logit, s.highest);
    // Ties go to the lower id, as for the first choice. A true comparison is -1.
    s.ahead -= id < targets ? logit >= target_logits : logit > target_logits;
  }
  for (int i = 0; i < count; ++i) {
    const Floats gap = max(splat(-44.f), load(logits + i * kPanel) - s.highest);
    const Floats weight = exp2(gap * kLog2E);
    s.total += weight;
    s.weighted_gaps += weight * gap;
  }
  return s;
}

inline SliceSummary merge(const SliceSummary* slices, int count) {
  SliceSummary all = {splat(-kInfinity), {}, {}, {}, {}};
  for (int i = 0; i < count; ++i) {
    all.best = slices[i].highest > all.highest ? slices[i].best : all.best;
    all.highest = max(slices[i].highest, all.highest);
    all.ahead += slices[i].ahead;
  }
  for (int i = 0; i < count; ++i) {
    const Floats gap = max(splat(-44.f), slices[i].highest - all.highest);
    const Floats weight = exp2(gap * kLog2E);
    all.total += weight * slices[i].total;
    all.weighted_gaps += weight * (slices[i].weighted_gaps + gap * slices[i].total);
  }
  return all;
}

inline float dot(const float* a, const float* b, int width) {
  Floats total{};
  for_vectors(width, [&](int i, int count) { total += load(a + i, count) * load(b + i, count); });
  return sum(total);
}

inline void head(const Head& h, int threads) {
  const float *x = h.x, *weight = h.weight, *bias = h.bias, *words = h.words, *scales = h.scales;
  const int32_t* const targets = h.targets;
  float *logprobs = h.logprobs, *logits = h.logits;
  const int64_t reads = h.reads;
  const int vocabulary = h.vocabulary, width = h.width;
  const int64_t panels = ceil_div(reads, kPanel), slices = ceil_div(vocabulary, kSlice);
  const int depth = words ? head_words(width) : width;
  const Scratch<float> read_panels(panels, depth * kPanel), tiles(threads, kSlice * kPanel);
  const Scratch<float> read_words(1, reads * depth), read_scales(1, reads);
  if (words) quantize_for_head(x, read_words[0], read_scales[0], reads, width, threads);
  const Scratch<SliceSummary> summaries(ceil_div(reads, kLanes), slices);

  // Ranks need the targets' logits first. They wait in `logprobs`.
  for_tasks(panels, threads, [&](int64_t panel, int) {
    const int64_t first = panel * kPanel, stop = min(first + kPanel, reads);
    pack_transposed((words ? read_words[0] : x) + first * depth, depth, stop - first, depth,
                    read_panels[panel]);
    for (int64_t read = first; read < stop; ++read) {
      const int64_t target = targets[read];
      logprobs[read] = dot(x + read * width, weight + target * width, width) + bias[target];
    }
  });

  for_tasks(slices * panels, threads, [&](int64_t task, int thread) {
    const int64_t slice = task / panels, panel = task % panels;
    const int64_t first_id = slice * kSlice, ids = min<int64_t>(kSlice, vocabulary - first_id);
    const int64_t first = panel * kPanel, count = min<int64_t>(kPanel, reads - first);
    const Left rows = {(words ? words : weight) + first_id * depth, depth};
    (words ? multiply<HeadFormat> : multiply<Float32<false>>)(rows, read_panels[panel],
                                                              tiles[thread], ids, count, depth);

    for_vectors(count, [&](int offset, int lanes) {
      float* tile = tiles[thread] + offset;
      const int64_t read = first + offset;
      const Floats read_scale = words ? load(read_scales[0] + read, lanes) : Floats{};
      for (int i = 0; i < ids; ++i) {
        Floats sum = load(tile + i * kPanel);
        if (words) sum = HeadFormat::value(sum) * read_scale * scales[first_id + i];
        store(tile + i * kPanel, sum + bias[first_id + i]);
      }
      Ints wanted{};
      for (int lane = 0; lane < lanes; ++lane) {
        // One rounding of the target's logit everywhere, so that rank 1 means first choice.
        const int64_t i = (wanted[lane] = targets[read + lane]) - first_id;
        if (i >= 0 && i < ids) tile[i * kPanel + lane] = logprobs[read + lane];
        if (!logits) continue;
        float* row = logits + (read + lane) * vocabulary + first_id;
        for (int id = 0; id < ids; ++id) row[id] = tile[id * kPanel + lane];
      }
      summaries[read / kLanes][slice] =
          summarize(tile, first_id, ids, wanted, load(logprobs + read, lanes));
    });
  });

  for_vectors(reads, [&](int first, int lanes) {
    const SliceSummary all = merge(summaries[first / kLanes], slices);
    for (int lane = 0; lane < lanes; ++lane) {
      const int read = first + lane;
      const float log_total = __builtin_logf(all.total[lane]);
      logprobs[read] = (logprobs[read] - all.highest[lane]) - log_total;
      h.normalizers[read] = all.highest[lane] + log_total;
      h.entropies[read] = log_total - all.weighted_gaps[lane] / all.total[lane];
      h.ranks[read] = all.ahead[lane] + 1;
      h.predicted[read] = all.best[lane];
    }
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
