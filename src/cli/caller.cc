#include "cli/caller.h"

#include <utility>

namespace kiln::cli {
namespace {

thread_local Caller* current = nullptr;

}  // namespace

Caller* caller() { return current; }

CallerScope::CallerScope(Caller& caller) : outer_(std::exchange(current, &caller)) {}

CallerScope::~CallerScope() { current = outer_; }

}  // namespace kiln::cli
