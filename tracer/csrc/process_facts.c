// The definitions that open a journal: how its calls are laid out, and who made them.
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "call.h"
#include "pack.h"

static void pack_command(Pack *pack) {
  Pack command = {0};
  char part[4096];
  int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  for (ssize_t size; file >= 0 && (size = read(file, part, sizeof part)) > 0;)
    pack_raw(&command, part, size);
  if (file >= 0) close(file);
  pack_bytes(pack, command.bytes, command.size);
  free(command.bytes);
}

void define_process(void) {
  char directory[PATH_MAX], host[HOST_NAME_MAX + 1] = "";
  gethostname(host, HOST_NAME_MAX);
  Pack pack = pack_definition("process", 5);
  pack_text(&pack, journal_schema);
  pack_number(&pack, getpid());
  pack_text(&pack, host);
  pack_text(&pack, getcwd(directory, sizeof directory));
  pack_command(&pack);
  pack_finish(&pack);
  for (const char *const *name = recorded_variables; *name; name++) {
    const char *value = getenv(*name);
    if (!value) continue;
    pack = pack_definition("variable", 2);
    pack_text(&pack, *name);
    pack_text(&pack, value);
    pack_finish(&pack);
  }
}
