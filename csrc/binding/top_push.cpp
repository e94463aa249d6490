// The dual QP solver, on NumPy arrays. ordinal_ext/ops/top_push.py checks the user's values.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>

#include "top_push/solver.h"

namespace py = pybind11;

namespace ordinal_ext {
namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style>;

Array<double> to_array(const top_push::Vector& values) {
  return Array<double>(static_cast<py::ssize_t>(values.size()), values.data());
}

template <typename T>
py::tuple solve_top_push(const Array<T>& features, const Array<bool>& positive,
                         const Array<double>& start, double c1, double tol) {
  const py::ssize_t rows = positive.size();
  if (features.ndim() != 2 || features.shape(0) != rows || start.size() != rows) {
    throw py::value_error("features, positive and start must have the same number of rows");
  }
  const auto positives = std::count(positive.data(), positive.data() + rows, true);
  if (positives == 0 || positives == rows) throw py::value_error("both classes must be present");

  const top_push::Problem<T> problem{features.data(), positive.data(), static_cast<size_t>(rows),
                                     static_cast<size_t>(features.shape(1)), c1};
  const top_push::Vector delta(start.data(), start.data() + rows);
  const top_push::Solution solution = [&] {
    const py::gil_scoped_release released;
    return top_push::solve(problem, delta, tol,
                           top_push::budget_for(problem.rows, problem.columns));
  }();
  return py::make_tuple(to_array(solution.delta), to_array(solution.u), solution.theta,
                        solution.gap);
}

}  // namespace

void bind_top_push(py::module_& module) {
  module.def("solve_top_push", &solve_top_push<double>);
  module.def("solve_top_push", &solve_top_push<float>);
}

}  // namespace ordinal_ext
