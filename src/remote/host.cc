#include "remote/host.h"

#include <sstream>

#include "remote/contest/peak.h"
#include "remote/engines.h"
#include "remote/launch.h"
#include "remote/remote_model.h"
#include "runtime/os/os.h"

namespace kiln::remote {

std::string resolve_native(const std::string& target, const std::function<std::string()>& ask_native) {
  if (target.empty() || target.ends_with('+')) return target;
  std::string gpu;
  std::istringstream words(target);
  for (std::string word; std::getline(words, word, '+');) {
    if (word == "cuda" || word == "opencl" || word.starts_with("sm_")) {
      gpu += "+" + word;
    } else if (word != "native") {
      return target;
    }
  }
  return ask_native() + gpu;
}

Host::Host(std::string on) : on_(std::move(on)), engine_(find_engine(on_)) {
  if (on_.starts_with("ssh://")) {
    SshAddress::parse(on_);
  } else if (!on_.empty() && engine_ == nullptr) {
    throw Error("cannot run on \"" + on_ + "\"").help("name " + engine_names() + " or ssh://[user@]host[:port]");
  }
}

bool Host::is_emulator() const { return engine_ != nullptr && engine_->is_emulator; }

const std::shared_ptr<Connection>& Host::connection() {
  if (!connection_)
    connection_ = engine_ != nullptr ? engine_->start(architecture_) : connect_by_ssh(SshAddress::parse(on_));
  return connection_;
}

std::string Host::resolve(const std::string& target) {
  if (on_.empty()) return target;
  return resolve_native(
      target, [&] { return engine_ != nullptr ? std::string(engine_->target) : connection()->machine().target; });
}

Model Host::load(const std::filesystem::path& library) {
  if (on_.empty()) return Model(library);
  // Before connecting, so that a wrong file costs no login.
  const std::string architecture = architecture_of(library);
  if (engine_ != nullptr && std::exchange(architecture_, architecture) != architecture) connection_.reset();
  return load_model(connection(), library);
}

int Host::cpus() { return on_.empty() ? runtime::os::available_cpus() : connection()->machine().cpus; }

Peaks Host::measure_peaks(int threads) {
  // An engine that does not emulate has this machine's CPU.
  if (on_.empty() || (engine_ != nullptr && !engine_->is_emulator))
    return {measure_peak_flops(threads), measure_peak_bandwidth(threads)};
  Reader reply = connection()->request(Frame::kPeaks, Writer().put<int32_t>(threads));
  return {reply.get<double>(), reply.get<double>()};
}

}  // namespace kiln::remote
