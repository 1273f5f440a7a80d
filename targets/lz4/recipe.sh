# LZ4 frames, with the xxHash of headers, blocks and content checked.
# `lz4 FILE` would write a file, so the program is the harness.
unpack_source lz4
make -C lib liblz4.a CC="$CC" CFLAGS="$CFLAGS"
link_harness -Ilib lib/liblz4.a
link_harness_as_program -Ilib lib/liblz4.a
