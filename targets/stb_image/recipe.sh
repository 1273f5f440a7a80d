# stb_image: one header, with no build system and no tool. Its allocator is the harness's.
unpack_source libstb
$CC $CFLAGS -DSTB_IMAGE_IMPLEMENTATION -include "$recipe/allocator.h" -x c -c stb_image.h -o stb_image.o
link_harness -I. stb_image.o -lm
link_harness_as_program -I. stb_image.o -lm
