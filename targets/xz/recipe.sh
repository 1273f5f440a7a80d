# liblzma, with the CRCs of headers, blocks and the index checked. The program is xzdec.
unpack_source xz-utils
./configure --disable-{shared,dependency-tracking,encoders,threads,nls,xz,lzmadec,lzmainfo,scripts,doc}
make -C src/liblzma
make -C src/xzdec
cp src/xzdec/xzdec "$out/program"
link_harness -Isrc/liblzma/api src/liblzma/.libs/liblzma.a
