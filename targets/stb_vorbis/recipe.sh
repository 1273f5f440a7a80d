# stb_vorbis: one file, with no build system and no tool.
unpack_source libstb
$CC $CFLAGS -w -c stb_vorbis.c
link_harness -I. stb_vorbis.o -lm
link_harness_as_program -I. stb_vorbis.o -lm
