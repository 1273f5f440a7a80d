# xls2csv, from catdoc. It reads its character sets from where they were installed.
unpack_source catdoc
./configure --prefix="$PWD/installed" --disable-wordview
make -C src xls2csv CC="$CC $CFLAGS" # its link command leaves the flags out
make -j1 -C charsets install
cp src/xls2csv "$out/program"
