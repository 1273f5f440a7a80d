// Parses XML with whitespace kept and collapsed, then copies and prints what parsed.
#include <tinyxml2.h>

#include "verdict.h"

static bool parse(const char *text, size_t size) {
  tinyxml2::XMLDocument kept, collapsed(true, tinyxml2::COLLAPSE_WHITESPACE), copy;
  if (kept.Parse(text, size) != tinyxml2::XML_SUCCESS) {
    diagnose("%s", kept.ErrorName());
    return false;
  }
  collapsed.Parse(text, size);
  collapsed.DeepCopy(&copy);
  tinyxml2::XMLPrinter printer;
  kept.Print(&printer);
  copy.Print(&printer);
  return true;
}
