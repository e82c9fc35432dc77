#include "remote/ray.h"

#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <optional>

#include "remote/launch.h"

namespace kiln::remote {
namespace {

/// Ray starts a Python process on each node.
constexpr int kRayPatienceSeconds = 120;
/// As in _ray.py.
constexpr size_t kNoticeBytes = 256;

/// With a socket, the name of the node that it leads to. Without, a warning, or nothing once all have been sent.
struct Notice {
  std::string text;
  Descriptor socket;
};

struct Relay {
  explicit Relay(const std::vector<std::string>& command) : process(command), control(process.take_socket()) {}
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  /// Leaving the cluster in good order frees its CPUs at once.
  ~Relay() {
    shutdown(control.get(), SHUT_RDWR);
    process.finish(10'000);
  }

  Process process;
  Descriptor control;
};

bool wait_for_notice(Relay& relay, int seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  while (std::chrono::steady_clock::now() < deadline) {
    pollfd wanted[] = {{relay.control.get(), POLLIN, 0}, {relay.process.errors_descriptor(), POLLIN, 0}};
    poll(wanted, 2, 500);
    relay.process.read_errors();
    if (wanted[0].revents != 0) return true;
  }
  return false;
}

std::optional<Notice> read_notice(int control) {
  char text[kNoticeBytes + 1] = {};
  iovec part{text, kNoticeBytes};
  alignas(cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
  msghdr message{.msg_iov = &part, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
  if (recvmsg(control, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) != static_cast<ssize_t>(kNoticeBytes)) return {};
  int socket = -1;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) std::memcpy(&socket, CMSG_DATA(header), sizeof socket);
  return Notice{text, Descriptor(socket)};
}

Notice next_notice(Relay& relay, int seconds) {
  const bool has_spoken = wait_for_notice(relay, seconds);
  if (has_spoken) {
    if (std::optional<Notice> notice = read_notice(relay.control.get())) return std::move(*notice);
  }
  relay.process.finish(has_spoken ? 10'000 : 0);
  Error error(has_spoken ? "cannot use Ray" : "the Ray cluster did not answer in " + std::to_string(seconds) + " s");
  for (const std::string& line : relay.process.last_errors()) error = std::move(error).note(line);
  throw std::move(error).help("run this on a node of a cluster that `ray status` shows, or set RAY_ADDRESS");
}

}  // namespace

std::vector<std::unique_ptr<Connection>> connect_to_ray(std::vector<std::string> relay, const std::string& address,
                                                        bool uses_gpu,
                                                        const std::function<void(const std::string&)>& warn) {
  const int patience = timeout_seconds(kRayPatienceSeconds);
  relay.insert(relay.end(), {address, kBootstrapScript, std::to_string(patience), uses_gpu ? "gpu" : "cpu"});
  const auto shared = std::make_shared<Relay>(relay);

  std::vector<std::unique_ptr<Connection>> connections;
  for (;;) {
    // The relay may wait that long for a busy node, after it has joined the cluster.
    Notice notice = next_notice(*shared, 2 * patience);
    if (notice.text.empty()) break;
    if (!notice.socket.is_open()) {
      warn(notice.text);
      continue;
    }
    try {
      Channel channel(std::move(notice.socket), shared);
      connections.push_back(bootstrap(channel, notice.text));
    } catch (const ChannelLost&) {
      warn("left out " + notice.text + ", which did not answer");
    } catch (const Error& error) {
      warn(error.what());
    }
  }
  if (connections.empty())
    throw Error("no node of the Ray cluster can be used").help("see `ray status` for free CPUs and GPUs");
  return connections;
}

}  // namespace kiln::remote
