// Runs Python's signal handlers during long calls, so that Ctrl-C ends them.
#include <pybind11/pybind11.h>

#include "common/interrupt.h"

namespace py = pybind11;

namespace ordinal_ext {
namespace {

// What a handler raised, on its way through torch. An `error_already_set` would be caught by
// torch's own copy of pybind11, which may lay it out differently.
class HandlerError : public py::builtin_exception {
 public:
  HandlerError() : py::builtin_exception("interrupted by a signal") {}
  void set_error() const override { raised_.restore(); }

 private:
  mutable py::error_already_set raised_;
};

unsigned long main_thread;  // the only one on which Python runs handlers

void run_signal_handlers() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw HandlerError();
}

}  // namespace

void poll_signals_in_long_calls() {
  const py::object thread = py::module_::import("threading").attr("main_thread")();
  main_thread = thread.attr("ident").cast<unsigned long>();
  set_interrupt_poll(run_signal_handlers);
}

}  // namespace ordinal_ext
