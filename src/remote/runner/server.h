#pragma once

#include <cstdint>
#include <map>

#include "kiln/model.h"
#include "remote/protocol.h"
#include "remote/wire.h"
#include "support/descriptor.h"

namespace kiln::remote {

/// Carries out the requests of protocol.h.
class Server {
 public:
  /// Every context is given `cancel`.
  explicit Server(KilnCancel cancel) : cancel_(cancel) {}

  Writer answer(Frame kind, Reader& request);

 private:
  void append(Reader& request);
  void load(Reader& request, Writer& reply);
  void create(Reader& request, Writer& reply);
  void use_context(Frame kind, Reader& request, Writer& reply);
  void use_states(Frame kind, Reader& request, Writer& reply);
  void contest(Reader& request, Writer& reply) const;

  struct Instance {
    Context context;
    size_t output_count;
    /// Holds the inputs of the generation that is going on.
    Reader generation;
  };

  std::map<uint64_t, Descriptor> files_;
  std::map<uint64_t, Model> models_;
  std::map<uint64_t, Instance> instances_;
  KilnCancel cancel_;
};

}  // namespace kiln::remote
