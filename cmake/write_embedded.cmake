# The script of kiln_write_embedded. Each of ${files} is KEY=PATH. A file is named for its hash, so that it is there once,
# and so that a compiler cache, which cannot see `.incbin`, compiles a changed one again.
foreach(entry IN LISTS files)
  string(REGEX MATCH "^([^=]+)=(.+)$" entry ${entry})
  file(SHA1 ${CMAKE_MATCH_2} hash)
  if(NOT DEFINED has_${hash})
    set(has_${hash} TRUE)
    string(APPEND definitions "KILN_EMBED(kiln_${hash}, \"${CMAKE_MATCH_2}\")\n")
  endif()
  string(APPEND choices "  if (key == \"${CMAKE_MATCH_1}\") files.emplace_back(kiln_${hash}, kiln_${hash}_end);\n")
endforeach()
string(REGEX MATCH "^(.+)::(.+)$" function ${function})
file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[#include <string_view>
#include <vector>

#define KILN_EMBED(name, path)                                                                                     \
  asm(".pushsection .rodata\n.balign 16\n" #name ":\n.incbin \"" path "\"\n" #name "_end:\n.byte 0\n.popsection"); \
  extern "C" __attribute__((visibility("hidden"))) const char name[], name##_end[];

@definitions@
namespace @CMAKE_MATCH_1@ {
std::vector<std::string_view> @CMAKE_MATCH_2@(std::string_view key) {
  std::vector<std::string_view> files;
@choices@  return files;
}
}
]])
file(TOUCH ${output})
