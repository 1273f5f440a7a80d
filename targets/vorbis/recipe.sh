# libvorbis on libogg, which drops every page whose CRC is wrong. Their tools are a project of their own.
unpack_source libogg ogg
unpack_source libvorbis vorbis
cmake -S ogg -B ogg/build -DBUILD_TESTING=OFF -DINSTALL_DOCS=OFF \
  -DCMAKE_INSTALL_PREFIX="$PWD/prefix" -DCMAKE_INSTALL_LIBDIR=lib
make -C ogg/build install
cmake -S vorbis -B vorbis/build -DOGG_INCLUDE_DIR="$PWD/prefix/include" -DOGG_LIBRARY="$PWD/prefix/lib/libogg.a"
make -C vorbis/build vorbisfile
library=(-Iprefix/include -Ivorbis/include vorbis/build/lib/libvorbis{file,}.a prefix/lib/libogg.a -lm)
link_harness "${library[@]}"
link_harness_as_program "${library[@]}"
