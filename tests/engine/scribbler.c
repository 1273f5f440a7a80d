/* A harness whose wild write, on WILD, lands in the memory that it shares with the fuzzer. With no fuzzer
 * there, it faults. $FIELD names where the write starts, $LENGTH is its length, and $FILL is its byte. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../instrumentation/protocol.h"

#define FIELD(name) {#name, offsetof(struct ff_feedback, name)}

static const struct {
  const char *name;
  size_t offset;
} fields[] = {FIELD(protocol),      FIELD(style),          FIELD(deaths),  FIELD(module_count),
              FIELD(counter_count), FIELD(delivery_errno), FIELD(modules), FIELD(snapshot_refusal),
              FIELD(edges[100000])};

static char *wild_address(void) {
  char line[4096];
  uintptr_t start = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (!start && fgets(line, sizeof line, maps))
    if (strstr(line, "memfd:frontier-fuzzer")) start = strtoul(line, NULL, 16);
  fclose(maps);
  for (size_t index = 0; start && index < sizeof fields / sizeof *fields; index++)
    if (!strcmp(fields[index].name, getenv("FIELD"))) return (char *)start + fields[index].offset;
  return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size >= 4 && !memcmp(data, "WILD", 4))
    memset(wild_address(), atoi(getenv("FILL")), atoi(getenv("LENGTH")));
  if (size > 4 && !memcmp(data, "BUG!", 4) && data[4] == '!') abort();
  return 0;
}
