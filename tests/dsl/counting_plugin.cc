// Its operator changes nothing, and prints a line each time that it is converted.
#include <kiln/plugin.h>

#include <cstdio>

KILN_PLUGIN(converters) {
  converters.add("com.example::Counted", [](kiln::Node& node) {
    std::fputs("converted\n", stderr);
    return node.input(0);
  });
}
