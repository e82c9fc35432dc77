#pragma once

#include <dmlc/parameter.h>

#include <functional>
#include <istream>
#include <map>
#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "ir/type.h"

namespace kiln {

/// A vector that dmlc::Parameter can print and read, as "[1, 2]". Holds int64_t, float, double or Dim.
template <typename T>
struct List : std::vector<T> {
  using std::vector<T>::vector;
  List(std::vector<T> items) : std::vector<T>(std::move(items)) {}  // NOLINT(google-explicit-constructor)
};
template <typename T>
std::ostream& operator<<(std::ostream& out, const List<T>& list);
template <typename T>
std::istream& operator>>(std::istream& in, List<T>& list);

/// Reads a word and gives its position among `names`; sets the stream's failbit if it is not there.
size_t read_enumerator(std::istream& in, std::span<const std::string_view> names);

/// Names the enumerators of an `enum class`, in order, so that it can be an attribute. Use it in the enum's namespace.
#define KILN_ENUM_NAMES(Enum, ...)                                                                             \
  inline constexpr std::string_view k##Enum##Names[] = {__VA_ARGS__};                                          \
  inline std::string to_string(Enum value) { return std::string(k##Enum##Names[static_cast<size_t>(value)]); } \
  inline std::ostream& operator<<(std::ostream& out, Enum value) { return out << to_string(value); }           \
  inline std::istream& operator>>(std::istream& in, Enum& value) {                                             \
    value = static_cast<Enum>(::kiln::read_enumerator(in, k##Enum##Names));                                    \
    return in;                                                                                                 \
  }

using AttrFields = std::map<std::string, std::string>;

/// The attributes of one call: any dmlc::Parameter struct, immutable and shared.
class Attrs {
 public:
  Attrs() = default;
  template <typename T>
    requires std::is_base_of_v<dmlc::Parameter<T>, T>
  Attrs(T attrs)  // NOLINT(google-explicit-constructor)
      : value_(std::make_shared<const T>(std::move(attrs))),
        type_(&typeid(T)),
        print_([](const void* value) { return static_cast<const T*>(value)->__DICT__(); }) {}

  template <typename T>
  [[nodiscard]] const T& as() const {
    ensure(type_ != nullptr && *type_ == typeid(T), "a call has the attributes of another operator");
    return *static_cast<const T*>(value_.get());
  }
  [[nodiscard]] AttrFields fields() const { return value_ ? print_(value_.get()) : AttrFields(); }

 private:
  std::shared_ptr<const void> value_;
  const std::type_info* type_ = nullptr;
  AttrFields (*print_)(const void*) = nullptr;
};

}  // namespace kiln
