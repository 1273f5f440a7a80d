# Expat. Its tool, xmlwf, reads the files that an input names.
unpack_source expat
cmake -S expat -B build -DEXPAT_SHARED_LIBS=OFF -DEXPAT_BUILD_{TOOLS,EXAMPLES,TESTS,DOCS,PKGCONFIG}=OFF
make -C build
source "$targets/verdict/link.sh"
link_with_verdict -Iexpat/lib -Ibuild build/libexpat.a -lm
