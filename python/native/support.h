#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "kiln/error.h"

namespace kiln::python {

/// Thrown when a Python exception is already set.
struct PythonError {};

struct DropReference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, DropReference>;

/// Takes the new reference that a Python function gave.
inline Object own(PyObject* object) {
  if (object == nullptr) throw PythonError();
  return Object(object);
}

/// Names in a model need not be valid UTF-8.
inline Object to_str(std::string_view text, const char* errors = "surrogateescape") {
  return own(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors));
}

inline std::string_view bytes_of(PyObject* bytes) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(bytes, &data, &size) != 0) throw PythonError();
  return {data, static_cast<size_t>(size)};
}

template <typename MakeItem>
Object make_list(Py_ssize_t size, MakeItem make_item) {
  Object list = own(PyList_New(size));
  for (Py_ssize_t i = 0; i < size; ++i) PyList_SET_ITEM(list.get(), i, make_item(i).release());
  return list;
}

inline void retake_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // The interpreter is shutting down and ends this daemon thread. Unwinding would drop references without the GIL.
    for (;;) pause();
  }
}

/// Lets other Python threads run for a scope.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { retake_gil(thread_); }

  /// Runs Python's signal handlers, and throws what they raise. Only for the thread that made this.
  void check_signals() {
    retake_gil(thread_);
    const int status = PyErr_CheckSignals();
    thread_ = PyEval_SaveThread();
    if (status != 0) throw PythonError();
  }

 private:
  PyThreadState* thread_;
};

/// Gives Python the result of `body`, or the exception that stands for what it throws.
template <typename Body>
PyObject* guarded(Body body) noexcept {
  try {
    try {
      return body().release();
    } catch (const Error& error) {
      const Object type = own(PyObject_GetAttrString(own(PyImport_ImportModule("tensorkiln._error")).get(), "Error"));
      PyErr_SetObject(type.get(), to_str(error.what(), "backslashreplace").get());
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetObject(PyExc_RuntimeError, to_str(error.what(), "backslashreplace").get());
    }
  } catch (...) {
    if (PyErr_Occurred() == nullptr) PyErr_SetString(PyExc_RuntimeError, "internal error of an unknown kind");
  }
  return nullptr;
}

}  // namespace kiln::python
