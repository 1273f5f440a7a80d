// Parses JSON, then prints, copies and minifies what parsed.
#include "harness.h"

#include <cJSON.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  cJSON *tree = cJSON_ParseWithLength((const char *)data, size);
  if (!tree) return 0;
  cJSON *copy = cJSON_Duplicate(tree, 1);
  char *pretty = cJSON_Print(tree);
  char *compact = cJSON_PrintBuffered(copy, 1, 0);
  cJSON_Minify(pretty);
  cJSON_free(compact);
  cJSON_free(pretty);
  cJSON_Delete(copy);
  cJSON_Delete(tree);
  return 0;
}
