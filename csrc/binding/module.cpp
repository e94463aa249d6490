// The Python module: what takes no tensors. Importing it also registers the ops.
#include <pybind11/pybind11.h>

#include "bag_pool/cpu.h"
#include "isa/dispatch.h"

namespace ordinal_ext {
void bind_top_push(pybind11::module_& module);
void poll_signals_in_long_calls();
}  // namespace ordinal_ext

PYBIND11_MODULE(_C, module) {
  using namespace ordinal_ext;
  module.def("best_isa", [] { return int(best_isa()); });
  module.def("has_vnni", has_vnni);
  module.def("has_amx", has_amx);
  module.def("active_isa", [] { return int(active_isa()); });
  module.def("cap_isa", [](int cap) { cap_isa(Isa(cap)); });
  module.def("set_screening",
             [](int product) { bag_pool::set_screening(bag_pool::ScreenProduct(product)); });
  module.def("take_screen_counts", [] {
    const auto [screened, recomputed] = bag_pool::take_screen_counts();
    return std::pair(screened, recomputed);
  });
  bind_top_push(module);
  poll_signals_in_long_calls();
}
