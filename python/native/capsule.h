#pragma once
// C++ objects in Python's hands.

#include "support.h"

#include <typeinfo>
#include <utility>

namespace kiln::python {

template <typename T>
Object hold(T value) {
  auto owned = std::make_unique<T>(std::move(value));
  const auto destroy = [](PyObject* capsule) {
    delete static_cast<T*>(PyCapsule_GetPointer(capsule, typeid(T).name()));
  };
  Object capsule = own(PyCapsule_New(owned.get(), typeid(T).name(), destroy));
  std::ignore = owned.release();
  return capsule;
}

/// What a capsule holds, or the capsule that is an object's `_handle`. Null if that is not a T.
template <typename T>
T* find_held(PyObject* object) {
  const Object handle(PyCapsule_CheckExact(object) ? Py_NewRef(object) : PyObject_GetAttrString(object, "_handle"));
  PyErr_Clear();
  if (PyCapsule_IsValid(handle.get(), typeid(T).name()) == 0) return nullptr;
  return static_cast<T*>(PyCapsule_GetPointer(handle.get(), typeid(T).name()));
}

inline Error unexpected(const std::string& wanted, PyObject* given) {
  return Error("expected " + wanted + ", but got an object of type " + Py_TYPE(given)->tp_name);
}

template <typename T>
T& held(PyObject* object, const std::string& wanted) {
  if (T* found = find_held<T>(object)) return *found;
  throw unexpected(wanted, object);
}

}  // namespace kiln::python
