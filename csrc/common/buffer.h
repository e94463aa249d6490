// Uninitialised scratch memory, aligned to a cache line.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

#include "common/check.h"
#include "common/platform.h"

namespace ordinal_ext {

inline constexpr int64_t kCacheLine = 64;

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t size) { reserve(size); }

  // Makes room for `size` elements. Growing discards the contents.
  T* reserve(int64_t size) {
    if (size > capacity_) {
      data_.reset(static_cast<T*>(::operator new(size * sizeof(T), kAlignment, std::nothrow)));
      if (!data_) throw OutOfMemory(double(size) * sizeof(T), "a kernel's scratch space");
      advise_huge_pages(data(), size * sizeof(T));
      capacity_ = size;
    }
    return data();
  }

  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<T, Free> data_;
  int64_t capacity_ = 0;
};

}  // namespace ordinal_ext
