// Preloaded into a daemon, this shifts its time of day by the seconds in the file that CLOCK_OFFSET_FILE names.
// The kernel has no namespace for that clock. The file is mapped, so a change takes effect at once, and reading it
// takes none of the daemon's descriptors.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int (*true_clock)(clockid_t, struct timespec *);
static const volatile int64_t *offset;

__attribute__((constructor)) static void start(void) {
  true_clock = dlsym(RTLD_NEXT, "clock_gettime");
  int file = open(getenv("CLOCK_OFFSET_FILE"), O_RDONLY);
  offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
  if (offset == MAP_FAILED) abort();
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  int outcome = true_clock(clock, time);
  if (outcome == 0 && clock == CLOCK_REALTIME) time->tv_sec += *offset;
  return outcome;
}
