#include "entry/cache_settings.h"

#include "codegen/object_cache.h"
#include "entry/compilation.h"

namespace kiln {

CacheSettings cache_settings() {
  const std::string& build = compiler_build_id();
  return {build.empty() ? std::filesystem::path() : Compilation(CompileOptions()).plan.cache, cache_limit(), build};
}

std::string target_identity(const std::string& name) {
  const Target target = Target::parse(name);
  return fmt::format("{} {} {}", target.name(), target.l1_bytes, target.l2_bytes);
}

}  // namespace kiln
