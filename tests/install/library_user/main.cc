// Compiles the ONNX file argv[1] to argv[2], loads that, and prints the name of its first input.
#include <kiln/compile.h>
#include <kiln/model.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  kiln::compile_file(argv[1], argv[2]);
  const kiln::Model model(argv[2]);
  std::puts(model.info().inputs.ports[0].name);
}
