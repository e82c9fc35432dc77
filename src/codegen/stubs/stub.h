#pragma once
// Models are linked against these stand-ins, so that compiling needs no system library. They give the linker the names
// for DT_NEEDED and let it refuse a call of anything else. They are never loaded.
//
// A reference without a version binds to the oldest one, which for exp, log, pow and memcpy is a slower wrapper. So the
// .map file beside a library gives the current version of those functions that have several.

/// Defines a function for each of the words in a string.
#define KILN_STUBS(names) \
  __asm__(".text\n.irp name, " names "\n.globl \\name\n.type \\name, @function\n\\name: ret\n.endr");
