// out[queries, heads * head_dim] = softmax(Q K') V within each copy and head, over packed rows.
// Scores are held as [key, query], one panel of queries at a time, so the softmax needs no sums
// across lanes. Both products are in fp32, or both in int16.
#pragma once

#include "cpu/kernels.h"
#include "cpu/multiply.h"
#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// One head's part of some rows.
struct HeadRows {
  const float* data;
  int64_t stride;
  int count, head_dim;

  // Zero outside the rows.
  MASKSCORE_INLINE Floats vector(int row, int column) const {
    if (row >= count || column >= head_dim) return Floats{};
    const float* from = data + row * stride + column;
    return column + kLanes <= head_dim ? load(from) : load(from, (head_dim - column) % kLanes);
  }
};

// A head's rows are too short for the processor's own prefetching, so those of the next task are
// fetched bit by bit during this one's softmax.
class NextRows {
 public:
  NextRows(HeadRows queries, HeadRows keys, HeadRows values, HeadRows out, bool exist)
      : parts_{queries, keys, values, out}, stop_(exist ? 4 * keys.count : 0) {}

  MASKSCORE_INLINE bool fetch_some() {
    if (next_ == stop_) return false;
    const HeadRows& part = parts_[next_ % 4];
    prefetch(part.data + next_++ / 4 * part.stride, part.head_dim);
    return true;
  }

 private:
  HeadRows parts_[4];
  int next_ = 0, stop_;
};

constexpr int even_lane(int lane) { return lane & ~1; }
constexpr int odd_lane(int lane) { return lane | 1; }
constexpr int other_lane(int lane) { return lane ^ 1; }

// Rotates each pair of neighbouring channels by the cosine and sine in `angles`.
MASKSCORE_INLINE void rotate_row(float* row, int head_dim, const float* angles) {
  const Floats signs = __builtin_convertvector((lane_numbers() & 1) * 2 - 1, Floats);
  for_vectors(head_dim, [&](int i, int lanes) {
    const Floats x = load(row + i, lanes), angle = load(angles + i, lanes);
    const Floats cosines = shuffle<even_lane>(angle, angle, EachLane{});
    const Floats sines = shuffle<odd_lane>(angle, angle, EachLane{}) * signs;
    store(row + i, x * cosines + shuffle<other_lane>(x, x, EachLane{}) * sines, lanes);
  });
}

// The common scale of some queries or keys.
template <class Format>
float rows_step(HeadRows rows) {
  if constexpr (Format::kPerWord == 1) return 1;
  // Each lane's largest share of a squared length bounds every row, with no sum across lanes.
  Floats peak{}, longest{};
  for (int row = 0; row < rows.count; ++row) {
    Floats squares{}, row_peak{};
    for (int i = 0; i < rows.head_dim; i += kLanes) {
      const Floats x = rows.vector(row, i);
      squares += x * x;
      row_peak = max(row_peak, abs(x));
    }
    peak = max(peak, row_peak);
    longest = max(squares, longest) + 0 * squares;  // 0 * NaN keeps a NaN
  }
  return Format::step(highest_lane(peak), __builtin_sqrtf(sum(longest)));
}

// The scales of a vector of columns of values.
template <class Format>
Floats columns_step(HeadRows values, int column) {
  if constexpr (Format::kPerWord == 1) return splat(1);
  Floats peak = splat(1e-20f), poison{};
  for (int row = 0; row < values.count; row += 2) {
    const Floats a = values.vector(row, column), b = values.vector(row + 1, column);
    peak = max(peak, max(abs(a), abs(b)));
    poison += 0 * (a + b);
  }
  return peak / 32767 + poison;
}

template <class Format>
constexpr int words_per_row(int head_dim) {
  return round_up(head_dim, Format::kPerWord * kLanes) / Format::kPerWord;
}

template <class Format>
MASKSCORE_INLINE void pack_rows(HeadRows rows, float step, float* words) {
  const Floats factor = splat(reciprocal(step));
  const int64_t count = words_per_row<Format>(rows.head_dim);
  for (int row = 0; row < rows.count; ++row) {
    for (int i = 0; i < count; i += kLanes) {
      const auto part = [&](int p) {
        return rows.vector(row, i * Format::kPerWord + p * kLanes) * factor;
      };
      store(words + row * count + i, Format::word(part, 0));
    }
  }
}

// Values are cut into panels of columns, with neighbouring keys in one word.
template <class Format>
MASKSCORE_INLINE float* value_column(float* panels, int keys, int column) {
  return panels + column / kPanel * ceil_div(keys, Format::kPerWord) * kPanel + column % kPanel;
}

template <class Format>
MASKSCORE_INLINE void pack_columns(HeadRows values, int column, Floats step, float* panels) {
  const Floats factor = 1 / step;
  float* const words = value_column<Format>(panels, values.count, column);
  for (int word = 0; word * Format::kPerWord < values.count; ++word) {
    const auto part = [&](int p) {
      return values.vector(word * Format::kPerWord + p, column) * factor;
    };
    store(words + word * kPanel, Format::word(part, 0));
  }
}

// Of a range of keys, those that each of a vector of queries sees.
struct AllKeys {
  MASKSCORE_INLINE Floats only_seen(int, Floats x, float) const { return x; }
};

struct NearKeys {
  Ints places;  // of the queries, among the keys
  int sliding_window;

  MASKSCORE_INLINE Floats only_seen(int key, Floats x, float otherwise) const {
    return Bits(places + (sliding_window - key)) <= uint32_t(2 * sliding_window) ? x
                                                                                 : splat(otherwise);
  }
};

// Turns a vector of queries' scores[keys] into words of weights, in place. Returns what brings each
// query's weights to a total of one. There is room for one more key.
template <class Format, class Keys>
MASKSCORE_INLINE Floats softmax(float* scores, int keys, float scale, Keys sight, NextRows& next) {
  const auto score = [=](int key) { return Format::value(load(scores + key * kPanel)); };
  const auto seen = [=](int key) { return sight.only_seen(key, score(key), -kInfinity); };
  Floats even = seen(0), odd = seen(keys - 1), total{};
  for (int key = 0; key + 1 < keys; key += 2) {
    even = max(even, seen(key));
    odd = max(odd, seen(key + 1));
  }
  const Floats highest = max(even, odd);
  int key = 0;
  for (; key + 4 <= keys; key += 4) {
    Floats weights[4];
    each<4>([&](int i) { weights[i] = (score(key + i) - highest) * scale; });
    exp2(weights);
    each<4>([&](int i) { weights[i] = sight.only_seen(key + i, weights[i], 0); });
    each<4>([&](int i) { store(scores + (key + i) * kPanel, weights[i]); });
    total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    next.fetch_some(), next.fetch_some();
  }
  for (; key < keys; ++key) {
    const Floats weight = sight.only_seen(key, exp2((score(key) - highest) * scale), 0);
    store(scores + key * kPanel, weight);
    total += weight;
  }
  if constexpr (Format::kPerWord == 1) return 1 / total;

  // Weights of 65,000 in all, on values up to 32,767, stay inside int32. Rounding changes their
  // total, so that is counted again.
  const Floats factor = min(splat(32767), (65000.f - keys / 2) / total);
  const Floats ones = Format::word([](int) { return splat(1); }, 0);
  Floats rounded_total{};
  store(scores + keys * kPanel, Floats{});
  for (int key = 0; key < keys; key += 2) {
    const Floats word =
        Format::word([&](int p) { return load(scores + (key + p) * kPanel) * factor; }, 0);
    store(scores + key / 2 * kPanel, word);
    Format::add_product(rounded_total, word, ones);
  }
  return 1 / Format::value(rounded_total) + 0 * total;
}

// One head's keys and values, ready for the products.
struct PackedHead {
  int count;
  float key_step;
  float *key_words, *value_panels, *value_steps;
};

// The working memory of each thread, and the steps that whole and sparse copies share.
template <class Format>
class Attender {
 public:
  Attender(const Attention& attention, int threads)
      : a_(attention),
        words_(words_per_row<Format>(a_.head_dim)),
        query_words_(threads, kPanel * words_),
        query_panels_(threads, words_ * kPanel),
        key_words_(threads, int64_t{a_.longest} * words_),
        score_panels_(threads, (a_.longest + 1) * kPanel),
        value_panels_(threads, a_.longest * round_up(a_.head_dim, kPanel)),
        value_steps_(threads, round_up(a_.head_dim, kPanel)) {}

  PackedHead room(int thread) const {
    return {0, 0, key_words_[thread], value_panels_[thread], value_steps_[thread]};
  }

  HeadRows keys(int64_t copy, int head) const { return key_rows(a_.keys, copy, head); }
  HeadRows values(int64_t copy, int head) const { return key_rows(a_.values, copy, head); }

  NextRows next_rows(int64_t copy, int head, bool exist) const {
    const HeadRows k = keys(copy, head);
    const int64_t first = first_query(copy), column = head * a_.head_dim, width = out_stride();
    return {{a_.queries + first * a_.stride + column, a_.stride, k.count, a_.head_dim},
            k,
            values(copy, head),
            {a_.out + first * width + column, width, k.count, a_.head_dim},
            exist};
  }

  void rotate(int64_t copy, int head) const {
    if (!a_.rotary_table) return;
    const int64_t first = a_.key_starts[copy], column = head * a_.head_dim;
    const Range needed = needed_queries(copy);
    for (int i = 0; i < a_.key_starts[copy + 1] - first; ++i) {
      const int64_t position = a_.positions ? a_.positions[first + i] : i;
      const float* angles = a_.rotary_table + position * a_.head_dim;
      rotate_row(a_.keys + (first + i) * a_.stride + column, a_.head_dim, angles);
      if (i < needed.first || i >= needed.stop) continue;
      rotate_row(a_.queries + (first + i) * a_.stride + column, a_.head_dim, angles);
    }
  }

  // Writes the copy's rows of `out`, for one head.
  void mix(int64_t copy, int head, const PackedHead& packed, NextRows next, int thread) const {
    const int head_dim = a_.head_dim, key_groups = ceil_div(packed.count, Format::kPerWord);
    const int64_t first = first_query(copy), stride = a_.stride, width = out_stride();
    const float* const queries = a_.queries + first * stride + head * head_dim;
    float *const result = a_.out + first * width + head * head_dim, *scores = score_panels_[thread];
    alignas(64) float shares[kPanel], mixed[kPanel * kPanel];
    const bool is_local = a_.sliding_window >= 0 && a_.sliding_window < packed.count - 1;
    const int window = is_local ? a_.sliding_window : 0;

    const Range needed = needed_queries(copy);
    for (int done = needed.first; done < needed.stop; done += kPanel) {
      const int count = min(kPanel, needed.stop - done);
      // The values' words hold neighbouring keys, so the range starts with a whole word.
      const int first_group = is_local ? max(done - window, 0) / Format::kPerWord : 0;
      const int first_key = first_group * Format::kPerWord;
      const int seen =
          (is_local ? min(done + count + window, packed.count) : packed.count) - first_key;
      const HeadRows panel = {queries + done * stride, stride, count, head_dim};
      const float query_step = rows_step<Format>(panel);
      pack_rows<Format>(panel, query_step, query_words_[thread]);
      pack_transposed(query_words_[thread], words_, count, words_, query_panels_[thread]);
      multiply<Format>({packed.key_words + int64_t{first_key} * words_, words_},
                       query_panels_[thread], scores, seen, count, words_);
      const float scale = query_step * packed.key_step * kLog2E;
      for (int i = 0; i < count; i += kLanes) {
        const NearKeys near = {lane_numbers() + (done + i - first_key), window};
        store(shares + i, is_local ? softmax<Format>(scores + i, seen, scale, near, next)
                                   : softmax<Format>(scores + i, seen, scale, AllKeys{}, next));
      }

      for (int64_t part = 0; part < head_dim; part += kPanel) {
        const int columns = min<int>(kPanel, head_dim - part);
        multiply<Format, kPanel>(
            {scores, 1}, packed.value_panels + part * key_groups + int64_t{first_group} * kPanel,
            mixed, count, columns, ceil_div(seen, Format::kPerWord));
        const float* const steps = packed.value_steps + part;
        for (int query = 0; query < count; ++query) {
          float* row = result + (done + query) * width + part;
          for_vectors(columns, [&](int i, int lanes) {
            const Floats scale = load(steps + i) * shares[query];
            store(row + i, Format::value(load(mixed + query * kPanel + i)) * scale, lanes);
          });
        }
      }
    }
    while (next.fetch_some()) continue;
  }

 private:
  struct Range {
    int first, stop;
  };

  int64_t out_stride() const { return a_.heads * a_.head_dim; }
  int64_t first_query(int64_t copy) const {
    return int64_t{a_.query_starts[copy]} * a_.queries_per_start;
  }

  HeadRows key_rows(const float* data, int64_t copy, int head) const {
    const int32_t first = a_.key_starts[copy];
    return {data + first * a_.stride + head * a_.head_dim, a_.stride,
            a_.key_starts[copy + 1] - first, a_.head_dim};
  }

  Range needed_queries(int64_t copy) const {
    const int64_t first = first_query(copy);
    if (!a_.read_rows) return {0, int(first_query(copy + 1) - first)};
    return {int(a_.read_rows[a_.read_starts[copy]] - first),
            int(a_.read_rows[a_.read_starts[copy + 1] - 1] - first + 1)};
  }

  const Attention& a_;
  const int words_;
  const Scratch<float> query_words_, query_panels_, key_words_, score_panels_;
  const Scratch<float> value_panels_, value_steps_;
};

template <class Format>
void attend(const Attention& a, int threads) {
  const Attender<Format> attender(a, threads);
  for_tasks(a.copies * a.heads, threads, [&](int64_t task, int thread) {
    const int64_t copy = task / a.heads;
    const int head = task % a.heads;
    attender.rotate(copy, head);

    const HeadRows keys = attender.keys(copy, head), values = attender.values(copy, head);
    PackedHead packed = attender.room(thread);
    packed.count = keys.count;
    packed.key_step = rows_step<Format>(keys);
    pack_rows<Format>(keys, packed.key_step, packed.key_words);
    for (int i = 0; i < a.head_dim; i += kLanes) {
      const Floats step = columns_step<Format>(values, i);
      store(packed.value_steps + i, step);
      pack_columns<Format>(values, i, step, packed.value_panels);
    }
    const NextRows next = attender.next_rows(copy, head + 1, head + 1 < a.heads);
    attender.mix(copy, head, packed, next, thread);
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
