#pragma once
// The one way to start a process. The runner and kiln_remote compile it in too, so it uses none of the compiler.

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "support/descriptor.h"

namespace kiln {

/// The exit status of a program that could not be run, as in a shell.
inline constexpr int kNotStarted = 127;

/// Forks. The child calls `body`, and exits without running this process's destructors. It is sent `orphan_signal`,
/// unless that is 0, when the calling *thread* ends, which posix_spawn cannot arrange.
pid_t start_child(const std::function<void()>& body, int orphan_signal = SIGKILL);

/// A child that calls `prepare`, and then becomes the program at the path `command[0]`.
pid_t start_program(const std::vector<std::string>& command, const std::function<void()>& prepare,
                    int orphan_signal = SIGKILL);

/// Waits for a child to end, and gives its status as waitpid does. Safe in a signal handler.
int reap(pid_t child);

/// In a child: sends its standard output and error nowhere.
void discard_output();

/// If this process has closed one of its standard streams, a new descriptor takes its number, and a child that
/// redirects its streams would lose it. This moves it out of the way.
Descriptor above_standard_streams(int number);

/// Two connected sockets, of a type such as SOCK_STREAM.
std::pair<Descriptor, Descriptor> socket_pair(int type);

}  // namespace kiln
