// Parses a stream of HTTP/1 requests or responses, and each request's URL.
#include <http_parser.h>

#include "verdict.h"

static int on_url(http_parser *parser, const char *at, size_t size) {
  struct http_parser_url url;
  http_parser_url_init(&url);
  if (http_parser_parse_url(at, size, parser->method == HTTP_CONNECT, &url)) diagnose("invalid URL");
  return 0;
}

static int on_message_complete(http_parser *parser) {
  ++*(int *)parser->data;
  return 0;
}

static bool parse(const char *text, size_t size) {
  http_parser_settings settings = {.on_url = on_url, .on_message_complete = on_message_complete};
  http_parser parser;
  int messages = 0;
  http_parser_init(&parser, HTTP_BOTH);
  parser.data = &messages;
  http_parser_execute(&parser, &settings, text, size);
  if (!parser.http_errno && !parser.upgrade) http_parser_execute(&parser, &settings, text + size, 0);
  if (parser.http_errno) diagnose("%s", http_errno_description(HTTP_PARSER_ERRNO(&parser)));
  return messages > 0;
}
