// Loops over torch's OpenMP pool, and their working memory. No result depends on the thread count.
#pragma once

#include <new>

#include "cpu/simd.h"
#ifdef _OPENMP
#include <omp.h>
#endif

namespace maskscore::cpu::MASKSCORE_ISA {

inline int this_thread() {
#ifdef _OPENMP
  return omp_get_thread_num();
#else
  return 0;
#endif
}

// Calls body(task, thread). Threads are numbered within this loop, also when it is inside another.
template <class Body>
void for_tasks(int64_t tasks, [[maybe_unused]] int threads, Body body) {
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) schedule(guided)
#endif
  for (int64_t task = 0; task < tasks; ++task) body(task, this_thread());
}

// Calls body(row). A few rows are done sooner than another thread wakes.
template <class Body>
void for_rows(int64_t rows, [[maybe_unused]] int threads, Body body) {
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) schedule(static) if (rows > 16)
#endif
  for (int64_t row = 0; row < rows; ++row) body(row);
}

// `parts` uninitialised arrays, each on cache lines of its own.
template <class T>
class Scratch {
 public:
  Scratch(int64_t parts, int64_t size)
      : stride_(round_up(size * sizeof(T), kLine)),
        data_(static_cast<char*>(operator new(parts * stride_, std::align_val_t{kLine}))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { operator delete(data_, std::align_val_t{kLine}); }

  T* operator[](int64_t part) const { return reinterpret_cast<T*>(data_ + part * stride_); }

 private:
  static constexpr int kLine = 64;
  int64_t stride_;
  char* data_;
};

}  // namespace maskscore::cpu::MASKSCORE_ISA
