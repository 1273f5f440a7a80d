# LibTIFF, with its own codecs and none that needs another library.
unpack_source tiff
cmake -S . -B out -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF -Dtiff-{tools,tests,contrib,docs}=OFF \
  -D{cxx,zlib,libdeflate,pixarlog,jpeg,old-jpeg,jpeg12,jbig,lerc,lzma,zstd,webp}=OFF
make -C out tiff
link_harness -Ilibtiff -Iout/libtiff out/libtiff/libtiff.a -lm
link_harness_as_program -Ilibtiff -Iout/libtiff out/libtiff/libtiff.a -lm
