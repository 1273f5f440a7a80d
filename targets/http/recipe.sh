# http-parser, the parser of Node.js before llhttp.
unpack_source http-parser
$CC $CFLAGS -c http_parser.c
source "$targets/verdict/link.sh"
link_with_verdict -I. http_parser.o
