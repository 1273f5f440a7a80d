# libexif, compiled without its build system, which would need autotools and gettext.
unpack_source libexif
echo '#define GETTEXT_PACKAGE "libexif"' >config.h
echo '#include <stdint.h>' >libexif/_stdint.h
$CC $CFLAGS -I. -DLOCALEDIR='""' -c libexif/*.c libexif/*/*.c
ar rcs libexif.a ./*.o
link_harness -I. libexif.a -lm
link_harness_as_program -I. libexif.a -lm
