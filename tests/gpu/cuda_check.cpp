// Runs the CUDA kernels on buffers of exactly their size, for the sanitizers to watch.
#include <cstdio>

#include "cuda_library.cpp"

template <class T>
bool check(int width) {
  // A window of three tokens, whose last two are hidden in one copy and then in another.
  const std::vector<int32_t> ids = {2, 0, 1, 3, 3}, positions = {0, 1, 2, 1, 2};
  const std::vector<maskscore::Copy> copies = {{0, 1, 3, 3}, {0, 2, 3, 4}, {0, 0, 0, 0}};
  const std::vector<int32_t> row_starts = {0, 3, 6, 6}, expected_sources = {0, 3, 4, 0, 1, 4};
  std::vector<T> words(4 * width), places(3 * width), sources(5 * width), rows(6 * width);
  const std::vector<float> gain(width, 2), shift(width, 1);
  for (size_t i = 0; i < words.size(); ++i) words[i] = T(std::sin(i * 1.f));
  for (size_t i = 0; i < places.size(); ++i) places[i] = T(std::cos(i * 2.f));

  embed(ids.data(), positions.data(), words.data(), places.data(), gain.data(), shift.data(), 0,
        sources.data(), 5, width, sizeof(T) == 2, nullptr);
  expand(sources.data(), copies.data(), row_starts.data(), rows.data(), 3, 3, width * sizeof(T),
         nullptr);

  for (int row = 0; row < 6; ++row) {
    const int source = expected_sources[row];
    const auto value = [&](int i) {
      return double(words[ids[source] * width + i]) + double(places[positions[source] * width + i]);
    };
    double mean = 0, variance = 0;
    for (int i = 0; i < width; ++i) mean += value(i) / width;
    for (int i = 0; i < width; ++i) variance += std::pow(value(i) - mean, 2) / width;
    for (int i = 0; i < width; ++i) {
      const double error =
          double(rows[row * width + i]) - (2 * (value(i) - mean) / std::sqrt(variance) + 1);
      if (!(std::abs(error) < (sizeof(T) == 2 ? 4e-3 : 1e-5))) return false;
    }
  }
  return true;
}

// Five chains of two free tokens between two fixed ones. Two warps draw, and the filters leave only
// tokens 3 and 40.
bool check_gibbs() {
  constexpr int kChains = 5, kVocabulary = 300, kSweeps = 3;
  using Ints = std::vector<int32_t>;
  Ints ids(4 * kChains, 1), row_starts, free_rows, free_starts, numbers = {0, 1, 2, 3, 4};
  for (int chain = 0; chain <= kChains; ++chain) {
    row_starts.push_back(4 * chain), free_starts.push_back(2 * chain);
    if (chain < kChains) free_rows.insert(free_rows.end(), {4 * chain + 1, 4 * chain + 2});
  }
  Ints steps(kChains), sites(kChains), olds(kChains), proposals(kChains), failed(kChains);
  Ints is_mark(kVocabulary, 1), changes(kSweeps), kept(2 * ids.size());
  std::vector<float> log_odds(kChains), barred(2 * kVocabulary), normalizers(kChains, 9), logits;
  for (int i = 0; i < kChains * kVocabulary; ++i) {
    const int id = i % kVocabulary;
    logits.push_back(id == 3 || id == 40 || id == 44 ? 3 : -id / 100.f);
  }
  barred[44] = barred[kVocabulary + 44] = -INFINITY;
  const maskscore::Chains chains = {ids.data(),
                                    row_starts.data(),
                                    free_rows.data(),
                                    free_starts.data(),
                                    numbers.data(),
                                    steps.data(),
                                    sites.data(),
                                    olds.data(),
                                    proposals.data(),
                                    log_odds.data(),
                                    barred.data(),
                                    is_mark.data(),
                                    changes.data(),
                                    kept.data(),
                                    failed.data(),
                                    7,
                                    0,
                                    kVocabulary,
                                    kSweeps,
                                    1,
                                    1,
                                    maskscore::kRandom,
                                    20,
                                    2,
                                    1.f,
                                    0.6f,
                                    kChains};
  for (int step = 0; step <= 2 * kSweeps; ++step) {  // one too many
    choose(chains, nullptr);
    draw(chains, logits.data(), normalizers.data(), nullptr);
    update(chains, nullptr);
  }
  for (size_t row = 0; row < kept.size(); ++row) {
    const bool is_free = row % 4 == 1 || row % 4 == 2;
    if (is_free ? kept[row] != 3 && kept[row] != 40 : kept[row] != 1) return false;
  }
  return changes[0] == 2 * kChains && steps == Ints(kChains, 2 * kSweeps);
}

int main() {
  if (!check_gibbs()) return 1;
  for (int width : {5, 64, 300}) {
    if (!check<float>(width) || !check<__half>(width)) return 1;
  }
  std::puts("agrees");
}
