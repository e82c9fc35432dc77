#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "kiln/model.h"
#include "remote/protocol.h"
#include "remote/wire.h"

namespace kiln::remote {

/// What a runner does differently on each system.
class System {
 public:
  virtual ~System() = default;

  virtual void append(uint64_t file, std::string_view bytes) = 0;
  /// From which a Model can be loaded.
  [[nodiscard]] virtual std::string path(uint64_t file) const = 0;
  /// Does nothing if there is no such file.
  virtual void remove(uint64_t file) = 0;
  /// Answers kPeaks and kContest.
  virtual Writer measure(Frame kind, Reader& request) const = 0;
};

/// Carries out the requests of protocol.h.
class Server {
 public:
  /// Every context is given `cancel`, and `default_threads` if the client leaves their number open.
  Server(System& system, KilnCancel cancel, int32_t default_threads = 0)
      : system_(system), cancel_(cancel), default_threads_(default_threads) {}

  /// Sends one kReply or kError.
  void serve(Frame kind, std::string payload, const std::function<void(Frame, std::string_view)>& send);

 private:
  Writer answer(Frame kind, Reader& request);
  void load(Reader& request, Writer& reply);
  void create(Reader& request, Writer& reply);
  void use_context(Frame kind, Reader& request, Writer& reply);
  void use_states(Frame kind, Reader& request, Writer& reply);

  struct Instance {
    Context context;
    size_t output_count;
    /// Holds the inputs of the generation that is going on.
    Reader generation;
  };

  System& system_;
  std::map<uint64_t, Model> models_;
  std::map<uint64_t, Instance> instances_;
  KilnCancel cancel_;
  int32_t default_threads_;
};

}  // namespace kiln::remote
