#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "remote/connection.h"

namespace kiln::remote {

/// Starts a runner on each node of a Ray cluster, and warns of the nodes that it leaves out.
///
/// `relay` is the command that runs the Python module tensorkiln._ray, which carries the bytes. `address` is "ray" for
/// the cluster that Ray finds by itself, or a Ray Client address.
std::vector<std::unique_ptr<Connection>> connect_to_ray(std::vector<std::string> relay, const std::string& address,
                                                        bool uses_gpu,
                                                        const std::function<void(const std::string&)>& warn);

}  // namespace kiln::remote
