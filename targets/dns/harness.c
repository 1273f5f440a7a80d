// Gives a DNS response to the parser of each record type. It is accepted if one of them finds its records.
#include <ares.h>
#include <netdb.h>

#include "verdict.h"

#define MAX_MESSAGE_BYTES 65535

static bool found, malformed;

static void note(const char *type, int status) {
  found |= status == ARES_SUCCESS;
  // The SOA parser calls a response without that record malformed.
  if (status == ARES_SUCCESS || status == ARES_ENODATA || malformed || !strcmp(type, "SOA")) return;
  malformed = true;
  diagnose("%s: %s", type, ares_strerror(status));
}

static void note_host(const char *type, int status, struct hostent **host) {
  note(type, status);
  if (status == ARES_SUCCESS && *host) ares_free_hostent(*host);
  *host = NULL;
}

#define PARSE_RECORDS(type, function, record)        \
  do {                                               \
    struct record *records = NULL;                   \
    note(type, function(message, length, &records)); \
    if (records) ares_free_data(records);            \
  } while (0)

static bool parse(const char *text, size_t size) {
  if (size > MAX_MESSAGE_BYTES) return false;
  const unsigned char *message = (const unsigned char *)text, address[4] = {192, 0, 2, 1};
  int length = (int)size;
  struct hostent *host = NULL;
  found = malformed = false;
  note_host("A", ares_parse_a_reply(message, length, &host, NULL, NULL), &host);
  note_host("AAAA", ares_parse_aaaa_reply(message, length, &host, NULL, NULL), &host);
  note_host("NS", ares_parse_ns_reply(message, length, &host), &host);
  note_host("PTR", ares_parse_ptr_reply(message, length, address, sizeof address, AF_INET, &host), &host);
  PARSE_RECORDS("MX", ares_parse_mx_reply, ares_mx_reply);
  PARSE_RECORDS("TXT", ares_parse_txt_reply, ares_txt_reply);
  PARSE_RECORDS("SRV", ares_parse_srv_reply, ares_srv_reply);
  PARSE_RECORDS("NAPTR", ares_parse_naptr_reply, ares_naptr_reply);
  PARSE_RECORDS("CAA", ares_parse_caa_reply, ares_caa_reply);
  PARSE_RECORDS("SOA", ares_parse_soa_reply, ares_soa_reply);
  if (!found && !malformed) diagnose("no record of a known type");
  return found;
}
