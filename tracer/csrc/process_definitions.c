// The definitions that describe the process: how its calls are laid out, who made them, and which
// files its code came from.
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "call.h"
#include "objects.h"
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
  Pack pack = pack_definition("process", 7);
  pack_text(&pack, journal_schema);
  pack_number(&pack, getpid());
  pack_text(&pack, host);
  pack_text(&pack, getcwd(directory, sizeof directory));
  pack_command(&pack);
  pack_text(&pack, chosen.run_id);
  pack_number(&pack, chosen.loaded_at);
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

static char *program_path(void) {
  const char deleted[] = " (deleted)";
  char *path = allocate(PATH_MAX);
  ssize_t size = path ? readlink("/proc/self/exe", path, PATH_MAX - 1) : 0;
  ssize_t end = size - (ssize_t)strlen(deleted);
  if (end > 0 && !strcmp(path + end, deleted) && access(path, F_OK)) path[end] = 0;
  return path;
}

// A library that was opened by a relative path keeps that name, though the program may change
// its folder.
static char *library_path(const char *name) {
  char *path = *name == '/' ? NULL : realpath(name, NULL);
  return path ? path : strdup(name);
}

const char *define_binary(const Object *object) {
  static Table paths;
  if (!object->path) return NULL;
  uint64_t key = hash_name(object->path) + hash_text(object->build_id, object->build_id_size) +
                 fork_generation;
  lock(STACKS_LOCK);
  char *path = AT(table_get(&paths, key));
  if (!path && (path = *object->path ? library_path(object->path) : program_path())) {
    table_put(&paths, key, WORD(path));
    struct stat file = {0};
    // Under qemu-user, only `open` takes this link for the program's.
    WITHOUT_CANCELLATION;
    int opened = open(*object->path ? path : "/proc/self/exe", O_PATH | O_CLOEXEC);
    if (opened >= 0) fstat(opened, &file), close(opened);
    Pack pack = pack_definition("binary", 4);
    pack_text(&pack, path);
    pack_bytes(&pack, object->build_id, object->build_id_size);
    pack_number(&pack, file.st_size);
    int64_t modified = file.st_mtim.tv_sec * 1000000000 + file.st_mtim.tv_nsec;
    pack_number(&pack, modified > 0 ? modified : 0);
    pack_finish(&pack);
  }
  unlock(STACKS_LOCK);
  return path;
}
