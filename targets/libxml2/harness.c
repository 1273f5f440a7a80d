// Parses an XML document as a validated tree, in pieces and as a stream, and writes the tree out again.
#include "harness.h"

#include <libxml/parser.h>
#include <libxml/xmlreader.h>
#include <libxml/xmlsave.h>

#define MAX_INPUT_BYTES (1 << 16)
#define PIECE_BYTES 61

static void ignore_error(void *context, const char *format, ...) {}

static xmlParserInputPtr refuse_entity(const char *url, const char *id, xmlParserCtxtPtr parser) {
  return NULL;
}

static int discard_output(void *context, const char *bytes, int count) { return count; }

static void parse_tree(const char *text, int size) {
  int options = XML_PARSE_NOENT | XML_PARSE_DTDATTR | XML_PARSE_DTDVALID | XML_PARSE_NONET;
  xmlDocPtr document = xmlReadMemory(text, size, "input.xml", NULL, options);
  if (!document) return;
  xmlDocPtr copy = xmlCopyDoc(document, 1);
  xmlSaveCtxtPtr writer = xmlSaveToIO(discard_output, NULL, NULL, NULL, XML_SAVE_FORMAT);
  if (writer) {
    xmlSaveDoc(writer, document);
    xmlSaveClose(writer);
  }
  xmlFreeDoc(copy);
  xmlFreeDoc(document);
}

static void parse_pieces(const char *text, int size) {
  xmlParserCtxtPtr parser = xmlCreatePushParserCtxt(NULL, NULL, NULL, 0, "input.xml");
  if (!parser) return;
  xmlCtxtUseOptions(parser, XML_PARSE_NOBLANKS | XML_PARSE_NOCDATA | XML_PARSE_NONET);
  for (int at = 0; at < size; at += PIECE_BYTES) {
    xmlParseChunk(parser, text + at, (int)min_size(PIECE_BYTES, size - at), 0);
  }
  xmlParseChunk(parser, NULL, 0, 1);
  xmlFreeDoc(parser->myDoc);
  xmlFreeParserCtxt(parser);
}

static void parse_stream(const char *text, int size) {
  xmlTextReaderPtr reader = xmlReaderForMemory(text, size, "input.xml", NULL, XML_PARSE_NONET);
  if (!reader) return;
  while (xmlTextReaderRead(reader) == 1) {
    do {
      xmlTextReaderConstName(reader);
      xmlTextReaderConstValue(reader);
    } while (xmlTextReaderMoveToNextAttribute(reader) == 1);
  }
  xmlFreeTextReader(reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size > MAX_INPUT_BYTES) return 0;
  xmlInitParser();
  xmlSetGenericErrorFunc(NULL, ignore_error);
  xmlSetExternalEntityLoader(refuse_entity);
  parse_tree((const char *)data, (int)size);
  parse_pieces((const char *)data, (int)size);
  parse_stream((const char *)data, (int)size);
  xmlResetLastError();
  return 0;
}
