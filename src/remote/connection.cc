#include "remote/connection.h"

#include <algorithm>

#include "loader/elf.h"
#include "support/children.h"

namespace kiln::remote {
namespace {

constexpr size_t kUploadPart = 4 << 20;
constexpr uint64_t kLargestFrame = uint64_t{1} << 40;

Descriptor open_model(const std::filesystem::path& path) {
  Descriptor file = open_library(path.string());
  // The runners of the other formats check those themselves.
  const std::string architecture = library_architecture(file.get(), path.string());
  if (std::ranges::count(kOtherFormats, architecture, &OtherFormat::platform) == 0)
    find_api_symbol(file.get(), path.string());
  return file;
}

std::string silence(const ChannelLost& lost) {
  return lost.seconds == 0 ? "" : ": it was silent for " + std::to_string(lost.seconds) + " s";
}

}  // namespace

std::string architecture_of(const std::filesystem::path& library) {
  return library_architecture(open_model(library).get(), library.string());
}

Connection::Connection(Channel channel, std::string name, const std::string& remedy)
    : channel_(std::move(channel)), name_(std::move(name)) {
  try {
    channel_.receive_line(kGreeting);
    Reader introduction(receive().second);
    if (const auto version = introduction.get<uint32_t>(); version != kProtocolVersion) {
      throw Error("the runner on " + name_ + " speaks version " + std::to_string(version) +
                  " of the protocol, and this tensorkiln version " + std::to_string(kProtocolVersion));
    }
    machine_ = {std::string(introduction.text()), std::string(introduction.text()), std::string(introduction.text()),
                introduction.get<int32_t>(), introduction.get<int64_t>()};
  } catch (const ChannelLost& lost) {
    throw channel_.close_with(Error("cannot start the runner on " + name_ + silence(lost)).help(remedy));
  }
}

std::pair<Frame, std::string> Connection::receive(const std::function<void()>& while_waiting) {
  for (;;) {
    FrameHeader header{};
    std::memcpy(&header, channel_.receive(sizeof header, while_waiting).data(), sizeof header);
    if (header.kind > Frame::kHeartbeat || header.size > kLargestFrame) {
      lose(Error("something other than the runner wrote to the connection to " + name_)
               .help("check that no program that a login starts there goes on printing"));
    }
    std::string payload = channel_.receive(header.size);
    if (header.kind != Frame::kHeartbeat) return {header.kind, std::move(payload)};
  }
}

void Connection::send(Frame kind, std::string_view payload) {
  const FrameHeader header{kind, payload.size()};
  channel_.send({reinterpret_cast<const char*>(&header), sizeof header});
  channel_.send(payload);
}

void Connection::lose(Error error) {
  loss_ = channel_.close_with(std::move(error));
  is_lost_ = true;
  throw Error(*loss_);
}

Reader Connection::request(Frame kind, const Writer& payload, KilnCancel cancel) {
  if (getpid() != owner_) {
    throw Error("the connection to " + name_ + " belongs to the process from which this one was forked")
        .help("load the model again in this process");
  }
  const std::lock_guard lock(turn_);
  if (loss_) throw Error(*loss_);
  try {
    send(kind, payload.bytes());
    auto [answer, reply] = receive([&] {
      if (std::chrono::steady_clock::now() - limit_start_ > limit_) lose(Error(passed_time_limit(limit_.count())));
      if (cancel.is_requested == nullptr || cancel.is_requested(cancel.user) == 0) return;
      cancel = {};
      send(Frame::kCancel, {});
    });
    if (answer == Frame::kError) throw Error(reply);
    return Reader(std::move(reply));
  } catch (const ChannelLost& lost) {
    lose(Error("lost the connection to " + name_ + silence(lost))
             .help(lost.seconds > 0 ? "if it is only slow, set KILN_REMOTE_TIMEOUT to more seconds"
                                    : "check that it is still up and has enough memory, and try again"));
  } catch (const std::bad_alloc&) {
    lose(Error("there is not enough memory for the reply from " + name_));  // The rest of it is still to come.
  }
}

void Connection::limit_time(double seconds) {
  limit_start_ = std::chrono::steady_clock::now();
  limit_ = std::chrono::duration<double>(seconds);
}

uint64_t Connection::upload(const std::filesystem::path& library) {
  const Descriptor file = open_model(library);
  if (const std::string built = library_architecture(file.get(), library.string()); built != machine_.architecture) {
    throw Error(library.string() + " was compiled for " + built + ", and " + name_ + " is " + machine_.architecture)
        .help("compile it with --target " + machine_.target)
        .help("or " + how_to_run(built));
  }
  const uint64_t id = new_id();
  try {
    for (std::string part(kUploadPart, '\0');;) {
      const ssize_t count = read(file.get(), part.data(), part.size());
      if (count < 0) throw system_failure("read " + library.string());
      if (count == 0) return id;
      request(Frame::kAppend, Writer().put(id).text({part.data(), static_cast<size_t>(count)}));
    }
  } catch (...) {
    release(id);
    throw;
  }
}

void Connection::release(uint64_t id) noexcept {
  try {
    request(Frame::kRelease, Writer().put(id));
  } catch (const std::exception&) {
    // A runner that cannot be reached holds nothing for long.
  }
}

}  // namespace kiln::remote
