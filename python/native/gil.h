// Letting go of the GIL and taking it back, on threads that may outlive the interpreter.
#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace tandem::python {

/// Before 3.14, Python ends a daemon thread that wants the GIL at exit by unwinding it, which aborts in a destructor.
/// Such a thread sleeps here instead, as it does from 3.14 on.
template <class Work>
auto or_sleep(Work work) {
  try {
    return work();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    or_sleep([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Work>
auto with_gil(Work work) {
  const struct Held {
    PyGILState_STATE state = or_sleep(PyGILState_Ensure);
    ~Held() { PyGILState_Release(state); }
  } held;
  return or_sleep(work);
}

}  // namespace tandem::python
