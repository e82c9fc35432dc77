#pragma once
// Offers a C++ function or method to Python, converting its arguments and its result by their types.

#include "capsule.h"

#include <algorithm>
#include <concepts>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

namespace kiln::python {

/// Specialised with `static T from(PyObject*)` for each type of argument.
template <typename T>
struct Convert;

template <typename T>
decltype(auto) from_python(PyObject* object) {
  return Convert<std::remove_cvref_t<T>>::from(object);
}

template <>
struct Convert<PyObject*> {
  static PyObject* from(PyObject* object) { return object; }
};

template <std::integral T>
struct Convert<T> {
  static T from(PyObject* object) {
    const Object number(PyNumber_Index(object));
    PyErr_Clear();
    if (!number) throw unexpected("a whole number", object);
    int overflow = 0;
    const long long value = PyLong_AsLongLongAndOverflow(number.get(), &overflow);
    if (overflow != 0 || !std::in_range<T>(value))
      throw Error("a number does not fit " + std::to_string(8 * sizeof(T)) + " bits");
    return static_cast<T>(value);
  }
};

template <>
struct Convert<double> {
  static double from(PyObject* object) {
    const double value = PyFloat_AsDouble(object);
    if (PyErr_Occurred() == nullptr) return value;
    PyErr_Clear();
    throw unexpected("a number", object);
  }
};

template <>
struct Convert<std::string> {
  static std::string from(PyObject* object) {
    if (PyUnicode_Check(object) == 0) throw unexpected("a string", object);
    return std::string(bytes_of(own(PyUnicode_AsEncodedString(object, "utf-8", "surrogateescape")).get()));
  }
};

template <typename T>
struct Convert<std::optional<T>> {
  static std::optional<T> from(PyObject* object) {
    return object == Py_None ? std::nullopt : std::optional<T>(from_python<T>(object));
  }
};

template <typename T>
struct Convert<std::vector<T>> {
  static std::vector<T> from(PyObject* object) {
    if (PyList_Check(object) == 0 && PyTuple_Check(object) == 0) throw unexpected("a list or a tuple", object);
    const Object items = own(PySequence_Tuple(object));
    std::vector<T> result;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
      result.push_back(from_python<T>(PyTuple_GET_ITEM(items.get(), i)));
    }
    return result;
  }
};

template <typename T>
struct Convert<std::map<std::string, T>> {
  static std::map<std::string, T> from(PyObject* object) {
    if (PyDict_Check(object) == 0) throw unexpected("a dict", object);
    std::map<std::string, T> result;
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(object, &position, &key, &value) != 0;) {
      result.emplace(from_python<std::string>(key), from_python<T>(value));
    }
    return result;
  }
};

/// Ranges and pairs become lists, and any other class a capsule.
template <typename T>
Object to_python(T value) {
  if constexpr (std::same_as<T, bool>) {
    return own(PyBool_FromLong(value));
  } else if constexpr (std::integral<T>) {
    return own(PyLong_FromLongLong(value));
  } else if constexpr (std::floating_point<T>) {
    return own(PyFloat_FromDouble(value));
  } else if constexpr (std::same_as<T, std::string>) {
    return to_str(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_python(*value) : own(Py_NewRef(Py_None));
  } else if constexpr (std::ranges::sized_range<T>) {
    return make_list(std::ssize(value), [item = value.begin()](Py_ssize_t) mutable { return to_python(*item++); });
  } else if constexpr (requires { value.second; }) {
    return make_list(2, [&](Py_ssize_t i) { return i == 0 ? to_python(value.first) : to_python(value.second); });
  } else {
    return hold(std::move(value));
  }
}

template <typename Result, typename... Args>
std::tuple<Args...>* parameters_of(Result (*)(Args...));
template <typename Result, typename Class, typename... Args>
std::tuple<Class&, Args...>* parameters_of(Result (Class::*)(Args...));
template <typename Result, typename Class, typename... Args>
std::tuple<Class&, Args...>* parameters_of(Result (Class::*)(Args...) const);

template <auto Function, typename... Args>
Object invoke(PyObject* arguments, std::tuple<Args...>* /*types*/) {
  if (PyTuple_GET_SIZE(arguments) != sizeof...(Args)) throw InternalError("a native function has other arguments");
  const auto call = [&]<size_t... I>(std::index_sequence<I...>) {
    return std::invoke(Function, from_python<Args>(PyTuple_GET_ITEM(arguments, I))...);
  };
  if constexpr (std::is_void_v<std::invoke_result_t<decltype(Function), Args...>>) {
    call(std::index_sequence_for<Args...>());
    return own(Py_NewRef(Py_None));
  } else {
    return to_python(call(std::index_sequence_for<Args...>()));
  }
}

/// A method takes its object first.
template <auto Function>
PyMethodDef offer(const char* name) {
  const PyCFunction adapted = [](PyObject* /*module*/, PyObject* arguments) {
    return guarded([&] { return invoke<Function>(arguments, decltype(parameters_of(Function))()); });
  };
  return {name, adapted, METH_VARARGS};
}

/// Holds the GIL for a scope, on a thread that may have released it.
class WithGil {
 public:
  WithGil() : state_(PyGILState_Ensure()) {}
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// Throws the Python exception that is set: a tensorkiln.Error as the Error of that text, so that C++ can add to it.
[[noreturn]] inline void throw_python_exception() {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Object owned_type(type), owned_value(value), owned_traceback(traceback);
  const Object ours = own(PyObject_GetAttrString(own(PyImport_ImportModule("tensorkiln._error")).get(), "Error"));
  if (PyErr_GivenExceptionMatches(type, ours.get()) == 0) {
    PyErr_Restore(owned_type.release(), owned_value.release(), owned_traceback.release());
    throw PythonError();
  }
  const std::string text = from_python<std::string>(own(PyObject_Str(value)).get());
  const std::string place = "\n  --> ", note = "\n  note: ", help = "\n  help: ";
  const auto next_part = [&](size_t from) {
    return std::min({text.find(place, from), text.find(note, from), text.find(help, from)});
  };
  Error fault(text.substr(0, next_part(0)));
  for (size_t at = next_part(0); at != std::string::npos; at = next_part(at + 1)) {
    const std::string part = text.substr(at, next_part(at + 1) - at);
    if (part.starts_with(place)) {
      fault = std::move(fault).at(part.substr(place.size()));
    } else {
      const std::string rest = part.substr(note.size());
      fault = part.starts_with(note) ? std::move(fault).note(rest) : std::move(fault).help(rest);
    }
  }
  throw std::move(fault);
}

/// Calls a Python function with one argument. The caller holds the GIL.
inline Object call_python(PyObject* function, const Object& argument) {
  PyObject* result = PyObject_CallOneArg(function, argument.get());
  if (result == nullptr) throw_python_exception();
  return Object(result);
}

}  // namespace kiln::python
