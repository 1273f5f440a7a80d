// libxml2's verdict on a document, for the strategy loop.
#include <libxml/parser.h>

#include "verdict.h"

static void report(void *context, xmlErrorPtr error) { diagnose("%s", error->message ? error->message : ""); }

static xmlParserInputPtr refuse_entity(const char *url, const char *id, xmlParserCtxtPtr parser) {
  return NULL;
}

static bool parse(const char *text, size_t size) {
  xmlSetStructuredErrorFunc(NULL, report);
  xmlSetExternalEntityLoader(refuse_entity);
  int options = XML_PARSE_NOENT | XML_PARSE_DTDATTR | XML_PARSE_NONET;
  xmlDocPtr document = xmlReadMemory(text, (int)size, "input.xml", NULL, options);
  bool accepted = document;
  xmlFreeDoc(document);
  return accepted;
}
