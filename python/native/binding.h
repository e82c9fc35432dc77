#pragma once
// What the modules add to nanobind: our errors, strings that need not be UTF-8, and Ctrl-C while the GIL is released.

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <new>
#include <string>
#include <string_view>
#include <thread>

#include "kiln/error.h"

namespace nb = nanobind;

/// In place of nanobind/stl/string.h, which refuses the names in a model that are not valid UTF-8.
template <>
struct nb::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle text, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const auto encoded = steal<bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
    if (encoded.is_valid()) value.assign(encoded.c_str(), encoded.size());
    PyErr_Clear();
    return encoded.is_valid();
  }

  static handle from_cpp(const std::string& text, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  }
};

namespace kiln::python {

/// Carries a Python exception, which is already set, out through C++. The compiler would take nb::python_error, which
/// is a std::exception, for a converter's failure.
struct PythonError {};

inline nb::object error_type() { return nb::module_::import_("tensorkiln._error").attr("Error"); }

/// Each module starts with this.
inline void set_up_module() {
  nb::set_leak_warnings(false);  // A daemon thread may hold a model until the process ends.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    const auto raise = [](nb::handle type, std::string_view text) {
      PyErr_SetObject(type.ptr(),
                      nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace")).ptr());
    };
    try {
      std::rethrow_exception(thrown);
    } catch (const PythonError&) {
      return;
    } catch (const Error& error) {
      raise(error_type(), error.what());
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& bug) {
      raise(PyExc_RuntimeError, bug.what());
    }
  });
}

/// Lets other Python threads run for a scope. With nb::gil_scoped_release, a program that ends while a daemon thread is
/// in that scope aborts.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { retake(); }

  /// Runs Python's signal handlers, and throws what they raise. Does nothing on a thread that did not make this.
  void check_signals() {
    if (std::this_thread::get_id() != owner_) return;
    retake();
    const int status = PyErr_CheckSignals();
    thread_ = PyEval_SaveThread();
    if (status != 0) throw PythonError();
  }

 private:
  void retake() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // The interpreter is shutting down and ends this daemon thread. Unwinding would drop references without the GIL.
      for (;;) pause();
    }
  }

  PyThreadState* thread_;
  std::thread::id owner_ = std::this_thread::get_id();
};

}  // namespace kiln::python
