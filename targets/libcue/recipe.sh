# libcue, a parser of CUE sheets.
unpack_source libcue
bison -l -d cue_parser.y -o cue_parser.c
flex -L -o cue_scanner.c cue_scanner.l
$CC $CFLAGS -w -iquote . -c cd.c cdtext.c rem.c time.c cue_parser.c cue_scanner.c
link_harness -iquote . ./*.o
link_harness_as_program -iquote . ./*.o
