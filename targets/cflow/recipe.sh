# GNU cflow, which prints the call graph of a C file.
unpack_source cflow
./configure --disable-nls
make -C gnu
make -C src cflow
cp src/cflow "$out/program"
