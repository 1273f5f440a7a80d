// Loads XML from a stream, which decides the verdict, and from a string; then saves what loaded.
#include <mxml.h>

#include "verdict.h"

static void report(const char *message) { diagnose("%s", message); }

static void ignore(const char *message) {}

// As in the library's manual, an element's `type` attribute says how to read its text.
static mxml_type_t type_of(mxml_node_t *node) {
  const char *type = mxmlElementGetAttr(node, "type");
  if (!type) return MXML_OPAQUE;
  return !strcmp(type, "integer") ? MXML_INTEGER : !strcmp(type, "real") ? MXML_REAL : MXML_TEXT;
}

static bool save_and_delete(mxml_node_t *tree) {
  if (!tree) return false;
  free(mxmlSaveAllocString(tree, MXML_NO_CALLBACK));
  mxmlDelete(tree);
  return true;
}

static bool parse(const char *text, size_t size) {
  FILE *stream = fmemopen((void *)text, size, "rb");
  if (!stream) exit(HARNESS_ERROR);
  mxmlSetErrorCallback(report);
  bool accepted = save_and_delete(mxmlLoadFile(NULL, stream, type_of));
  fclose(stream);
  mxmlSetErrorCallback(ignore);
  save_and_delete(mxmlLoadString(NULL, text, MXML_TEXT_CALLBACK));
  return accepted;
}
