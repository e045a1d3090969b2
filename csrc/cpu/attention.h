// out[queries, heads * depth] = softmax(Q K') V within each copy and head, over packed rows.
// Scores are held as [key, query], one panel of queries at a time, so the softmax needs no sums
// across lanes. Both products are in fp32, or both in int16.
#pragma once

#include "cpu/multiply.h"
#include "cpu/parallel.h"

namespace maskscore::cpu::MASKSCORE_ISA {

// One head's part of some rows.
struct HeadRows {
  const float* data;
  int64_t stride;
  int count, depth;

  // Zero outside the rows.
  MASKSCORE_INLINE Floats vector(int row, int column) const {
    if (row >= count || column >= depth) return Floats{};
    const float* from = data + row * stride + column;
    return column + kLanes <= depth ? load(from) : load(from, (depth - column) % kLanes);
  }
};

// A head's rows are too short for the processor's own prefetching, so the next head's are fetched
// bit by bit during this one's softmax.
class NextHead {
 public:
  NextHead(HeadRows queries, HeadRows keys, HeadRows values, HeadRows out, bool exists)
      : parts_{queries, keys, values, out}, stop_(exists ? 4 * keys.count : 0) {}

  MASKSCORE_INLINE bool fetch_some() {
    if (next_ == stop_) return false;
    const HeadRows& part = parts_[next_ % 4];
    const float* row = part.data + next_++ / 4 * part.stride + part.depth;
    prefetch(row, part.depth);
    return true;
  }

 private:
  HeadRows parts_[4];
  int next_ = 0, stop_;
};

constexpr int even_lane(int lane) { return lane & ~1; }
constexpr int odd_lane(int lane) { return lane | 1; }
constexpr int other_lane(int lane) { return lane ^ 1; }

// Turns each pair of neighbouring channels by the angle whose cosine and sine are in `turns`.
inline void rotate_rows(float* rows, int64_t stride, int count, int depth, const float* turns) {
  const Floats signs = __builtin_convertvector((lane_numbers() & 1) * 2 - 1, Floats);
  for (int row = 0; row < count; ++row, rows += stride, turns += depth) {
    for_vectors(depth, [&](int i, int lanes) {
      const Floats x = load(rows + i, lanes), turn = load(turns + i, lanes);
      const Floats cosines = shuffle<even_lane>(turn, turn, EachLane{});
      const Floats sines = shuffle<odd_lane>(turn, turn, EachLane{}) * signs;
      store(rows + i, x * cosines + shuffle<other_lane>(x, x, EachLane{}) * sines, lanes);
    });
  }
}

// Writes rows of words, `padded` elements each, and returns their common scale.
template <class Format>
float pack_rows(HeadRows rows, int padded, float* words) {
  float step = 1;
  if constexpr (Format::kPerWord > 1) {
    // Each lane's largest share of a squared length bounds every row, with no sum across lanes.
    Floats peak{}, longest{};
    for (int row = 0; row < rows.count; ++row) {
      Floats squares{}, row_peak{};
      for (int i = 0; i < padded; i += kLanes) {
        const Floats x = rows.vector(row, i);
        squares += x * x;
        row_peak = max(row_peak, abs(x));
      }
      peak = max(peak, row_peak);
      longest = max(squares, longest) + 0 * squares;  // keeps a NaN
    }
    step = Format::step(highest_lane(peak), __builtin_sqrtf(sum(longest)));
  }
  const Floats factor = splat(reciprocal(step));
  for (int row = 0; row < rows.count; ++row) {
    for (int i = 0; i < padded; i += Format::kPerWord * kLanes) {
      const auto part = [&](int p) { return rows.vector(row, i + p * kLanes) * factor; };
      store(words + (int64_t{row} * padded + i) / Format::kPerWord, Format::word(part, 0));
    }
  }
  return step;
}

// Cuts the values into panels of columns, with neighbouring keys in one word and a scale a column.
template <class Format>
void pack_values(HeadRows values, float* panels, float* steps) {
  const int64_t words = ceil_div(values.count, Format::kPerWord);
  for (int i = 0; i < values.depth; i += kLanes) {
    Floats step = splat(1);
    if constexpr (Format::kPerWord > 1) {
      Floats peak = splat(1e-20f), poison{};
      for (int row = 0; row < values.count; row += 2) {
        const Floats a = values.vector(row, i), b = values.vector(row + 1, i);
        peak = max(peak, max(abs(a), abs(b)));
        poison += 0 * (a + b);
      }
      step = peak / 32767 + poison;
    }
    store(steps + i, step);
    const Floats factor = 1 / step;
    float* column = panels + i / kPanel * words * kPanel + i % kPanel;
    for (int word = 0; word < words; ++word) {
      const auto part = [&](int p) {
        return values.vector(word * Format::kPerWord + p, i) * factor;
      };
      store(column + word * kPanel, Format::word(part, 0));
    }
  }
}

// Of a range of keys, those that each of a vector of queries sees.
struct AllKeys {
  MASKSCORE_INLINE Floats only_seen(int, Floats x, float) const { return x; }
};

struct NearKeys {
  Ints places;  // of the queries, among the keys
  int reach;

  MASKSCORE_INLINE Floats only_seen(int key, Floats x, float otherwise) const {
    return Bits(places + (reach - key)) <= uint32_t(2 * reach) ? x : splat(otherwise);
  }
};

// Turns a vector of queries' scores[keys] into words of weights, in place. Returns what brings each
// query's weights to a total of one. There is room for one more key.
template <class Format, class Keys>
MASKSCORE_INLINE Floats softmax(float* scores, int keys, float scale, Keys sight,
                                NextHead& next_head) {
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
    next_head.fetch_some(), next_head.fetch_some();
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

template <class Format>
void attend(float* queries, float* keys, const float* values, int64_t stride,
            const int32_t* query_starts, int queries_per_start, const int32_t* key_starts,
            float* out, int64_t copy_count, int longest, int heads, int depth,
            const AttendOptions* given, int threads) {
  const AttendOptions options = given ? *given : AttendOptions{nullptr, nullptr, nullptr, -1};
  const int padded = round_up(depth, Format::kPerWord * kLanes), words = padded / Format::kPerWord;
  const int64_t wide = round_up(depth, kPanel), out_stride = heads * depth;
  const Scratch<float> query_words(threads, kPanel * words), query_panels(threads, words * kPanel);
  const Scratch<float> key_words(threads, int64_t{longest} * words),
      score_panels(threads, (longest + 1) * kPanel);
  const Scratch<float> value_panels(threads, longest * wide), value_steps(threads, wide);

  for_tasks(copy_count * heads, threads, [&](int64_t task, int thread) {
    const int64_t copy = task / heads, column = task % heads * depth;
    const int64_t first = int64_t{query_starts[copy]} * queries_per_start;
    const int query_count = (query_starts[copy + 1] - query_starts[copy]) * queries_per_start;
    const int key_count = key_starts[copy + 1] - key_starts[copy];
    const int key_groups = ceil_div(key_count, Format::kPerWord);
    const HeadRows q = {queries + first * stride + column, stride, query_count, depth};
    const HeadRows k = {keys + key_starts[copy] * stride + column, stride, key_count, depth};
    const HeadRows v = {values + key_starts[copy] * stride + column, stride, key_count, depth};
    float* const result = out + first * out_stride + column;
    NextHead next_head(q, k, v, {result, out_stride, query_count, depth}, task % heads + 1 < heads);
    float *scores = score_panels[thread], *steps = value_steps[thread];
    alignas(64) float shares[kPanel], mixed[kPanel * kPanel];

    int first_query = 0, query_stop = query_count;
    if (options.read_rows) {
      first_query = options.read_rows[options.read_starts[copy]] - first;
      query_stop = options.read_rows[options.read_starts[copy + 1] - 1] - first + 1;
    }
    if (options.rotary) {
      rotate_rows(keys + first * stride + column, stride, key_count, depth, options.rotary);
      rotate_rows(queries + (first + first_query) * stride + column, stride,
                  query_stop - first_query, depth, options.rotary + int64_t{first_query} * depth);
    }
    const bool is_local = options.reach >= 0 && options.reach < key_count - 1;
    const int reach = is_local ? options.reach : 0;

    const float key_step = pack_rows<Format>(k, padded, key_words[thread]);
    pack_values<Format>(v, value_panels[thread], steps);
    for (int done = first_query; done < query_stop; done += kPanel) {
      const int count = min(kPanel, query_stop - done);
      // The values' words hold neighbouring keys, so the range starts with a whole word.
      const int first_group = is_local ? max(done - reach, 0) / Format::kPerWord : 0;
      const int first_key = first_group * Format::kPerWord;
      const int seen = (is_local ? min(done + count + reach, key_count) : key_count) - first_key;
      const float query_step = pack_rows<Format>({q.data + done * stride, stride, count, depth},
                                                 padded, query_words[thread]);
      pack_transposed(query_words[thread], words, count, words, query_panels[thread]);
      multiply<Format>({key_words[thread] + int64_t{first_key} * words, words},
                       query_panels[thread], scores, seen, count, words);
      const float scale = query_step * key_step * kLog2E;
      for (int i = 0; i < count; i += kLanes) {
        const NearKeys near = {lane_numbers() + (done + i - first_key), reach};
        store(shares + i, is_local
                              ? softmax<Format>(scores + i, seen, scale, near, next_head)
                              : softmax<Format>(scores + i, seen, scale, AllKeys{}, next_head));
      }

      for (int64_t part = 0; part < depth; part += kPanel) {
        const int width = min<int>(kPanel, depth - part);
        multiply<Format, kPanel>(
            {scores, 1}, value_panels[thread] + part * key_groups + int64_t{first_group} * kPanel,
            mixed, count, width, ceil_div(seen, Format::kPerWord));
        for (int query = 0; query < count; ++query) {
          float* row = result + (done + query) * out_stride + part;
          for_vectors(width, [&](int i, int lanes) {
            const Floats scale = load(steps + part + i) * shares[query];
            store(row + i, Format::value(load(mixed + query * kPanel + i)) * scale, lanes);
          });
        }
      }
    }
    while (next_head.fetch_some()) continue;
  });
}

}  // namespace maskscore::cpu::MASKSCORE_ISA
