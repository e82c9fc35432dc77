#pragma once

#include "binding.h"

#include <atomic>
#include <cstdint>

#include "kiln/abi.h"
#include "loader/ticker.h"

namespace kiln::python {

/// Ends a context's run when its caller sets a flag, or when one of Python's signal handlers raises, as for Ctrl-C.
class RunWatch {
 public:
  /// For the context's options. It points at this object.
  KilnCancel hook() {
    return {[](void* self) { return static_cast<RunWatch*>(self)->should_end() ? 1 : 0; }, this};
  }

  /// Calls `run` without the GIL. `flag` may be null, and any thread may set it.
  template <typename Run>
  void watch(uint8_t* flag, Run run) {
    // Not every context asks its hook at once, and one of an old library never does.
    if (is_set(flag)) throw terminated();
    try {
      WithoutGil released;
      current_ = {&released, flag, Ticker(kSignalMilliseconds)};
      run();
    } catch (const Error&) {
      const Ending ending = finish();
      if (ending == Ending::kFlag) throw terminated();
      throw;
    } catch (...) {
      finish();
      throw;
    }
    finish();
  }

 private:
  /// Taking the GIL may mean waiting for another thread's turn to end, which takes 5 ms.
  static constexpr int64_t kSignalMilliseconds = 100;

  enum class Ending : uint8_t { kNone, kFlag, kException };

  struct Current {
    WithoutGil* released = nullptr;
    uint8_t* flag = nullptr;
    Ticker signals{kSignalMilliseconds};
    Ending ending = Ending::kNone;
  };

  static Error terminated() {
    return Error("the run was cancelled, since RunOptions.terminate is set").help("set it to False to run again");
  }

  static bool is_set(uint8_t* flag) {
    return flag != nullptr && std::atomic_ref(*flag).load(std::memory_order_relaxed) != 0;
  }

  bool should_end() noexcept {
    if (current_.released == nullptr) return false;
    if (current_.ending != Ending::kNone) return true;
    try {
      if (is_set(current_.flag)) {
        current_.ending = Ending::kFlag;
      } else if (current_.signals.is_due() && gettid() == getpid()) {  // Only the main thread runs handlers.
        current_.released->check_signals();
      }
    } catch (const PythonError&) {
      current_.ending = Ending::kException;
    }
    return current_.ending != Ending::kNone;
  }

  /// A handler's exception counts even if the run was over before it could be ended.
  Ending finish() {
    current_.released = nullptr;
    if (current_.ending == Ending::kException) throw PythonError();
    return current_.ending;
  }

  Current current_;
};

}  // namespace kiln::python
