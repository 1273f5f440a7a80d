// cJSON's verdict on a document, for the strategy loop.
#include <cJSON.h>

#include "verdict.h"

static bool parse(const char *text, size_t size) {
  const char *end = text;
  cJSON *tree = cJSON_ParseWithLengthOpts(text, size + 1, &end, false);
  if (!tree) {
    // cJSON gives a position and no reason.
    diagnose("stopped at %s", !*end ? "the end" : strchr("{}[],:\"\\", *end) ? (char[]){*end, 0} : "a value");
    return false;
  }
  if (end[strspn(end, " \t\r\n")]) diagnose("text after the document");
  cJSON_free(cJSON_Print(tree));
  cJSON_Delete(tree);
  return true;
}
