// Errors that reach the user with nothing but their message.
#pragma once

#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ordinal_ext {

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

// Python sees it as a MemoryError.
class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(double bytes, const std::string& purpose) {
    std::ostringstream message;
    message.precision(3);
    message << "out of memory: could not allocate " << bytes / 1e9 << " GB for " << purpose;
    message_ = message.str();
  }

  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

}  // namespace ordinal_ext

// A macro, so that the message is built only on failure.
#define OX_CHECK(condition, ...) ((condition) ? void() : ::ordinal_ext::fail(__VA_ARGS__))
