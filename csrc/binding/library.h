// Registers each op under two names.
#pragma once

#include <string>

namespace ordinal_ext::binding {

// Programs hold `name`, which gets its autograd rule in Python. Eager calls bring their own rule,
// and reach the same kernel as `name_kernel`, which saves them a second pass through Python.
template <class TorchLibrary>
class Library {
 public:
  explicit Library(TorchLibrary& library) : library_(library) {}

  void def(std::string schema) {
    library_.def(schema.c_str());
    library_.def(schema.insert(schema.find('('), kSuffix).c_str());
  }

  template <class Kernel>
  void impl(const std::string& name, Kernel kernel) {
    library_.impl(name.c_str(), kernel);
    library_.impl((name + kSuffix).c_str(), kernel);
  }

 private:
  static constexpr const char* kSuffix = "_kernel";

  TorchLibrary& library_;
};

}  // namespace ordinal_ext::binding
