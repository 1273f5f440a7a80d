// Takes a client's side of a session through Postfix's parsers. Choosing the parser for a line is ours.
#include <mime_state.h>
#include <rec_type.h>
#include <smtpd_token.h>
#include <strings.h>
#include <tok822.h>
#include <valid_hostname.h>
#include <xtext.h>

#include "verdict.h"

// Settings that Postfix reads from main.cf.
int var_header_limit = 4096, var_mime_maxdepth = 20, var_mime_bound_len = 200;
char *var_drop_hdrs = "bcc, content-length";

static bool refuse(const char *reason) {
  diagnose("%s", reason);
  return false;
}

static int count_addresses(const char *text) {
  TOK822 *tree = tok822_parse_limit(text, 1000);
  int count = 0;
  for (TOK822 *token = tree; token; token = token->next) count += token->type == TOK822_ADDR;
  VSTRING *written = vstring_alloc(64);
  tok822_externalize(written, tree, TOK822_STR_HEAD);
  tok822_internalize(written, tree, TOK822_STR_DEFL);
  vstring_free(written);
  tok822_free_tree(tree);
  return count;
}

static void on_header(void *context, int class, const HEADER_OPTS *known, VSTRING *header, off_t offset) {
  const char *colon = strchr(vstring_str(header), ':');
  if (colon && known && known->flags & (HDR_OPT_SENDER | HDR_OPT_RECIP)) count_addresses(colon + 1);
}

static void on_body(void *context, int type, const char *line, ssize_t size, off_t offset) {}

static void on_error(void *context, int flag, const char *text, ssize_t size) {
  diagnose("%s", mime_state_error(flag));
}

static bool check_envelope(int count, SMTPD_TOKEN *words, const char *keyword) {
  if (count < 3 || strcasecmp(words[1].strval, keyword)) return refuse("no FROM: or TO:");
  if (words[2].tokval == SMTPD_TOK_ERROR) return refuse("bad address syntax");
  if (count_addresses(words[2].strval) > 1) return refuse("more than one address");
  for (int i = 3; i < count; i++) {
    const char *value = strchr(words[i].strval, '=');
    VSTRING *decoded = vstring_alloc(16);
    if (value && !xtext_unquote(decoded, value + 1)) diagnose("bad xtext in a parameter");
    vstring_free(decoded);
  }
  return true;
}

// Sets `*message` when the command opens one.
static bool run_command(char *line, MIME_STATE **message) {
  static const char *const plain[] = {"NOOP", "RSET", "HELP", "VRFY", "EXPN", "QUIT"};
  SMTPD_TOKEN *words;
  int count = smtpd_token(line, &words);
  if (!count) return refuse("empty command");
  const char *verb = words[0].strval;
  if (!strcasecmp(verb, "MAIL")) return check_envelope(count, words, "FROM:");
  if (!strcasecmp(verb, "RCPT")) return check_envelope(count, words, "TO:");
  if (!strcasecmp(verb, "HELO") || !strcasecmp(verb, "EHLO")) {
    if (count < 2) return refuse("no host name");
    if (words[1].strval[0] != '[' && !valid_hostname(words[1].strval, DONT_GRIPE)) diagnose("bad host name");
    return true;
  }
  if (!strcasecmp(verb, "DATA")) {
    int options = MIME_OPT_DOWNGRADE | MIME_OPT_RECURSE_ALL_MESSAGE | MIME_OPT_REPORT_8BIT_IN_7BIT_BODY |
                  MIME_OPT_REPORT_8BIT_IN_HEADER | MIME_OPT_REPORT_ENCODING_DOMAIN |
                  MIME_OPT_REPORT_TRUNC_HEADER | MIME_OPT_REPORT_NESTING;
    *message = mime_state_alloc(options, on_header, NULL, on_body, NULL, on_error, NULL);
    return true;
  }
  for (size_t i = 0; i < sizeof plain / sizeof *plain; i++) {
    if (!strcasecmp(verb, plain[i])) return true;
  }
  return refuse("unknown command");
}

static bool parse(const char *text, size_t size) {
  MIME_STATE *message = NULL;
  bool accepted = size > 0;
  for (const char *at = text, *end; accepted && at < text + size; at = end + 1) {
    if (!(end = memchr(at, '\n', text + size - at))) {
      accepted = refuse("unfinished line");
      break;
    }
    char *line = strndup(at, end - at - (end > at && end[-1] == '\r'));
    if (!message) {
      accepted = run_command(line, &message);
    } else if (strcmp(line, ".")) {
      const char *content = line + (*line == '.');
      mime_state_update(message, REC_TYPE_NORM, content, strlen(content));
    } else {
      mime_state_update(message, REC_TYPE_XTRA, "", 0);
      message = mime_state_free(message);
    }
    free(line);
  }
  if (!message) return accepted;
  mime_state_free(message);
  return refuse("unfinished message");
}
