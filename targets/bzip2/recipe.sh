# libbz2. `bzip2 FILE` would compress and delete the input, so the program is the harness.
unpack_source bzip2
make libbz2.a CC="$CC" CFLAGS="$CFLAGS"
link_harness -I. libbz2.a
link_harness_as_program -I. libbz2.a
