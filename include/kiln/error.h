#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

namespace kiln {

/// A fault in what the user gave us: a model, an option, an input or a path.
class Error : public std::exception {
 public:
  explicit Error(std::string message) : summary_(std::move(message)), text_(summary_) {}

  /// Says where the fault is, such as a node. The first place given wins, because it is the most precise.
  Error at(const std::string& place) && {
    if (place_.empty() && !place.empty()) place_ = "\n  --> " + place;
    return std::move(*this).rendered();
  }
  /// Adds a fact that helps to understand the fault.
  Error note(const std::string& fact) && {
    notes_ += "\n  note: " + fact;
    return std::move(*this).rendered();
  }
  /// Adds something that the user can do about it.
  Error help(const std::string& remedy) && {
    remedies_ += "\n  help: " + remedy;
    return std::move(*this).rendered();
  }

  [[nodiscard]] bool has_help() const { return !remedies_.empty(); }
  [[nodiscard]] const char* what() const noexcept override { return text_.c_str(); }

 private:
  Error rendered() && {
    text_ = summary_ + place_ + notes_ + remedies_;
    return std::move(*this);
  }

  std::string summary_, place_, notes_, remedies_, text_;
};

/// A fault in tensorkiln itself.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(const std::string& message)
      : std::logic_error("internal error, please report it with the model: " + message) {}
};

}  // namespace kiln
