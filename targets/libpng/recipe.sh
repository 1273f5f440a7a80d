# libpng, with CRC and Adler-32 checks on. The program is pngfix, which writes nothing unless asked to.
unpack_source libpng1.6
./configure --disable-shared --disable-dependency-tracking
make libpng16.la
make pngfix
cp pngfix "$out/program"
link_harness -I. .libs/libpng16.a -lz -lm
