# SQLite. Its shell would run commands and write files that the input names, so the program is the harness.
unpack_source sqlite3
CFLAGS+=" -DSQLITE_OMIT_LOCALTIME -DSQLITE_PRINTF_PRECISION_LIMIT=100000"
# File by file, not the amalgamation: it builds in parallel, and branches keep their own file names.
./configure --disable-{shared,amalgamation,tcl,readline,threadsafe,load-extension} --enable-tempstore=always
# BCC builds the code generators, which leak and so could not run under a sanitizer.
make BCC=gcc sqlite3.h parse.h opcodes.h keywordhash.h
make BCC=gcc libsqlite3.la
link_harness -I. .libs/libsqlite3.a -lm
link_harness_as_program -I. .libs/libsqlite3.a -lm
