// What KILN_PLUGIN would make in another release.
#include <cstdlib>

extern "C" const char* kiln_plugin_version() { return "0.0.1"; }
extern "C" void kiln_plugin_register(void* /*converters*/) { std::abort(); }
