// Parses XML with namespaces, in two pieces.
#include <expat.h>

#include "verdict.h"

static void start(void *context, const XML_Char *name, const XML_Char **attributes) {}

static void end(void *context, const XML_Char *name) {}

static void characters(void *context, const XML_Char *text, int size) {}

static void skipped(void *context, const XML_Char *name, int is_parameter) { diagnose("skipped entity"); }

static bool parse(const char *text, size_t size) {
  XML_Parser parser = XML_ParserCreateNS(NULL, '|');
  if (!parser) exit(HARNESS_ERROR);
  XML_SetHashSalt(parser, 1);
  XML_SetElementHandler(parser, start, end);
  XML_SetCharacterDataHandler(parser, characters);
  XML_SetSkippedEntityHandler(parser, skipped);
  XML_SetParamEntityParsing(parser, XML_PARAM_ENTITY_PARSING_ALWAYS);
  int half = (int)size / 2;
  bool accepted = XML_Parse(parser, text, half, XML_FALSE) == XML_STATUS_OK &&
                  XML_Parse(parser, text + half, (int)size - half, XML_TRUE) == XML_STATUS_OK;
  if (!accepted) diagnose("%s", XML_ErrorString(XML_GetErrorCode(parser)));
  XML_ParserFree(parser);
  return accepted;
}
