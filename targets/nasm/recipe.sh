# The Netwide Assembler. It writes, and on an error deletes, the file that -o names.
unpack_source nasm
./configure
make nasm
cp nasm "$out/program"
