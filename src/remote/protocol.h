#pragma once
// What tensorkiln and its runner say to each other, on the runner's standard input and output.
//
// The runner writes kGreeting and a kReply with kProtocolVersion and its Machine. Then it answers one request at a
// time.

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::remote {

inline constexpr uint32_t kProtocolVersion = 4;
/// Starts the line after which frames come. Anything before it is the noise of a login.
inline constexpr std::string_view kGreeting = "tensorkiln-runner";

/// Each with its payload, and that of its reply. The client numbers files and contexts.
enum class Frame : uint64_t {
  kReply,
  /// In place of a reply: the text of an Error.
  kError,
  /// Empty, every second while a request takes, so that a slow model can be told from a dead link.
  kHeartbeat,

  /// file, bytes. Makes the file, in memory, if it is new.
  kAppend,
  /// file, its name for messages -> its description
  kLoad,
  /// file, context, threads, profile, GPU, random series -> the GPU's name
  kCreate,
  /// context, tensors -> tensors
  kRun,
  /// context, tensors, least, most, seconds -> times
  kTime,
  /// context, tensors without data -> tensors without data
  kOutputShapes,
  /// context -> kernels
  kProfile,
  /// file or context
  kRelease,
  /// threads -> operations a second, bytes a second
  kPeaks,
  /// files, rules, time limit -> whether it succeeded, and the reply or the reason
  kContest,
  /// Empty, and has no reply. Ends the run that is in progress, if one still is.
  kCancel,
  /// context, tensors -> tensors. Those of states have no data.
  kStep,
  /// context
  kResetStates,
  /// context, state -> a tensor
  kGetState,
  /// context, state, a tensor
  kSetState,
  /// context, generation
  kBeginGeneration,
  /// context -> a token, or -1
  kNextToken,
};

/// Every architecture is little-endian, so numbers travel as they lie in memory.
struct FrameHeader {
  Frame kind;
  uint64_t size;
};

struct Machine {
  /// As library_architecture gives it for the libraries that it loads.
  std::string architecture;
  /// As loader/cpu_name.h gives it.
  std::string cpu;
  /// The best target that it can run.
  std::string target;
  int32_t cpus = 0;
  int64_t memory_bytes = 0;
};

}  // namespace kiln::remote
