#pragma once

namespace kiln::runtime::os {

/// The tightest quota, rounded up to whole CPUs, of the groups that the file `membership` lists and of their parents
/// under `root`; 0 if there is none.
int cgroup_cpu_limit(const char* membership, const char* root);

}  // namespace kiln::runtime::os
