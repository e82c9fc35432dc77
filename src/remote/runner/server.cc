#include "remote/runner/server.h"

#include <new>

namespace kiln::remote {

void Server::serve(Frame kind, std::string payload, const std::function<void(Frame, std::string_view)>& send) {
  try {
    Reader request(std::move(payload));
    send(Frame::kReply, answer(kind, request).bytes());
  } catch (const std::bad_alloc&) {
    send(Frame::kError, "there is not enough memory where the model runs");
  } catch (const std::exception& fault) {
    send(Frame::kError, fault.what());
  }
}

Writer Server::answer(Frame kind, Reader& request) {
  Writer reply;
  switch (kind) {
    case Frame::kAppend: {
      const auto id = request.get<uint64_t>();
      system_.append(id, request.text());
      break;
    }
    case Frame::kLoad:
      load(request, reply);
      break;
    case Frame::kCreate:
      create(request, reply);
      break;
    case Frame::kRun:
    case Frame::kTime:
    case Frame::kOutputShapes:
    case Frame::kProfile:
      use_context(kind, request, reply);
      break;
    case Frame::kStep:
    case Frame::kResetStates:
    case Frame::kGetState:
    case Frame::kSetState:
    case Frame::kBeginGeneration:
    case Frame::kNextToken:
      use_states(kind, request, reply);
      break;
    case Frame::kRelease: {
      const auto id = request.get<uint64_t>();
      instances_.erase(id);
      models_.erase(id);
      system_.remove(id);
      break;
    }
    case Frame::kPeaks:
    case Frame::kContest:
      return system_.measure(kind, request);
    default:
      throw InternalError("the runner got a request that it does not know");
  }
  return reply;
}

void Server::load(Reader& request, Writer& reply) {
  const auto id = request.get<uint64_t>();
  const std::string path = system_.path(id);
  const std::string_view name = request.text();
  try {
    reply.description(models_.try_emplace(id, path).first->second.info());
  } catch (const Error& error) {
    std::string text = error.what();
    if (const size_t at = text.find(path); at != std::string::npos) text.replace(at, path.size(), name);
    throw Error(text);
  }
}

void Server::create(Reader& request, Writer& reply) {
  const Model& model = models_.at(request.get<uint64_t>());
  const auto id = request.get<uint64_t>();
  KilnOptions options = kiln_default_options();
  options.threads = request.get<int32_t>();
  if (options.threads == 0) options.threads = default_threads_;
  options.profile = request.get<int32_t>();
  options.gpu = request.get<int64_t>();
  options.random_series = request.get<int32_t>();
  options.pads_sub_byte_types = 1;
  options.cancel = cancel_;
  Context context(model, options);
  reply.text(context.gpu_name());
  instances_.emplace(id,
                     Instance{std::move(context), static_cast<size_t>(model.info().outputs.tensor_count), Reader()});
}

void Server::use_context(Frame kind, Reader& request, Writer& reply) {
  auto& [context, output_count, generation] = instances_.at(request.get<uint64_t>());
  if (kind == Frame::kProfile) {
    reply.kernels(context.profile());
    return;
  }
  const std::span inputs = request.tensors();
  if (kind == Frame::kRun) {
    reply.tensors(context.run(inputs), true);
  } else if (kind == Frame::kOutputShapes) {
    std::vector<DLTensor> outputs(output_count);
    context.output_shapes(inputs, outputs);
    reply.tensors(outputs, false);
  } else {
    const auto least = request.get<int32_t>();
    const auto most = request.get<int32_t>();
    reply.list<double>(context.time(inputs, least, most, request.get<double>()));
  }
}

void Server::use_states(Frame kind, Reader& request, Writer& reply) {
  auto& [context, output_count, generation] = instances_.at(request.get<uint64_t>());
  if (kind == Frame::kStep) {
    std::vector<DLTensor> outputs(output_count);
    context.step(request.tensors(), outputs);
    reply.tensors(outputs, true);
  } else if (kind == Frame::kResetStates) {
    context.reset_states();
  } else if (kind == Frame::kGetState) {
    const DLTensor value = context.get_state(request.get<int32_t>());
    reply.tensors({&value, 1}, true);
  } else if (kind == Frame::kSetState) {
    const auto index = request.get<int32_t>();
    for (const DLTensor& value : request.tensors()) context.set_state(index, value);
  } else if (kind == Frame::kBeginGeneration) {
    context.begin_generation(request.generation());
    generation = std::move(request);
  } else {
    reply.put(context.next_token().value_or(-1));
  }
}

}  // namespace kiln::remote
