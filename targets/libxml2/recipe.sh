# libxml2, without its network clients and the parts that load files of the system. The program is xmllint.
unpack_source libxml2
# Here the macro switches off no check: it stops the hash tables from seeding themselves with the time.
CFLAGS+=" -Wp,-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION=1"
./configure --disable-shared --disable-dependency-tracking \
  --without-{http,ftp,catalog,modules,iconv,icu,zlib,lzma,python,threads}
make xmllint
cp xmllint "$out/program"
link_harness -Iinclude .libs/libxml2.a -lm
