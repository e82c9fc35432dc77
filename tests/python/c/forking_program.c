/* Runs a model on two threads, on input.inc, and again in a child. Each process writes the first output's bytes. */
#include <dirent.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

static const float image[] = {
#include "input.inc"
};

static int thread_count(void) {
  DIR* const threads = opendir("/proc/self/task");
  int count = 0;
  while (readdir(threads) != NULL) ++count;
  closedir(threads);
  return count;
}

static int run(KilnContext* context) {
  const DLTensor input = kiln_tensor(kiln_describe()->inputs.tensors, image, NULL);
  DLTensor output = {0};
  if (kiln_run(context, &input, 1, &output, 1) != KILN_OK) return fputs(kiln_last_error(context), stderr), 1;
  return write(STDOUT_FILENO, output.data, kiln_output0_elements * sizeof(float)) < 0;
}

int main(void) {
  KilnOptions options = kiln_default_options();
  options.threads = 2;
  KilnContext* context;
  int before = thread_count();
  if (kiln_create(&options, &context) != KILN_OK || run(context) != 0) return 1;
  if (thread_count() != before + 1) return fputs("no thread was started", stderr), 1;
  int status = 0;
#ifdef FORKS
  if (fork() == 0) {
    before = thread_count();
    if (run(context) != 0) return 1;
    if (thread_count() != before + 1) return fputs("the child has no new thread", stderr), 1;
  } else {
    wait(&status);
  }
#else
  status = run(context);
#endif
  kiln_destroy(context);
  return status != 0;
}
