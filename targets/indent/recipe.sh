# GNU indent. Without -st it rewrites the file that it is given.
unpack_source indent
./configure
make -C src indent CFLAGS="$CFLAGS -Wno-error"
cp src/indent "$out/program"
