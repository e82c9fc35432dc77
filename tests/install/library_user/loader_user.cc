// Loads the library argv[1], and prints the name of its first input.
#include <kiln/model.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::puts(kiln::Model(argv[1]).info().inputs.ports[0].name);
}
