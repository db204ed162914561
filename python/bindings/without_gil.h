#pragma once

#include <Python.h>
#include <unistd.h>

namespace shoal::python {

/// Releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  /// Once Python is exiting, it ends a daemon thread that asks for the GIL by unwinding its stack.
  /// That would abort the process here, so the thread sleeps until the process ends.
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

}  // namespace shoal::python
