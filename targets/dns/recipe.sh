# c-ares. Only its parsers are called: nothing is looked up.
unpack_source c-ares
cmake -S . -B build -DCARES_STATIC=ON -DCARES_SHARED=OFF -DCARES_BUILD_TOOLS=OFF
make -C build
source "$targets/verdict/link.sh"
link_with_verdict -Iinclude -Ibuild build/lib/libcares.a
