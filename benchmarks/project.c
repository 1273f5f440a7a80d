// Five harnesses of libxml2, for benchmarks/project.py. The macro HARNESS chooses one; without it, the
// variable of that name does, so that one build can judge them all.
#include <libxml/HTMLparser.h>
#include <libxml/parser.h>
#include <libxml/uri.h>
#include <libxml/xmlregexp.h>
#include <libxml/xpath.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static void ignore_error(void *context, const char *format, ...) {}

static xmlParserInputPtr refuse_entity(const char *url, const char *id, xmlParserCtxtPtr parser) {
  return NULL;
}

static void xml(const char *text, int size) {
  xmlFreeDoc(
      xmlReadMemory(text, size, "input", NULL, XML_PARSE_NOENT | XML_PARSE_DTDVALID | XML_PARSE_NONET));
}

static void html(const char *text, int size) {
  xmlFreeDoc(htmlReadMemory(text, size, "input", NULL, HTML_PARSE_NONET));
}

static void uri(const char *text, int size) { xmlFree(xmlBuildURI(BAD_CAST text, BAD_CAST "file:///a/b")); }

static void regexp(const char *text, int size) {
  if (size < 40) xmlRegFreeRegexp(xmlRegexpCompile(BAD_CAST text));
}

static void xpath(const char *text, int size) {
  xmlDocPtr document = xmlParseDoc(BAD_CAST "<a id='1'><b>2</b><!--c--><b>d</b></a>");
  xmlXPathContextPtr context = xmlXPathNewContext(document);
  context->opLimit = 20000;
  xmlXPathFreeObject(xmlXPathEval(BAD_CAST text, context));
  xmlXPathFreeContext(context);
  xmlFreeDoc(document);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size > 1 << 14) return 0;
  xmlInitParser();
  xmlSetGenericErrorFunc(NULL, ignore_error);
  xmlSetExternalEntityLoader(refuse_entity);
  char *text = memcpy(calloc(size + 1, 1), data, size);
#ifdef HARNESS
  HARNESS(text, size);
#else
#define RUN_IF_CHOSEN(name) \
  if (!strcmp(getenv("HARNESS"), #name)) name(text, size);
  RUN_IF_CHOSEN(xml)
  RUN_IF_CHOSEN(html)
  RUN_IF_CHOSEN(uri)
  RUN_IF_CHOSEN(regexp)
  RUN_IF_CHOSEN(xpath)
#endif
  free(text);
  xmlResetLastError();
  return 0;
}
