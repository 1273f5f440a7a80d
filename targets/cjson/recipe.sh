# cJSON. It has no tool. Its own warning flags include -Werror, which newer compilers trip.
unpack_source cjson
cmake -S . -B build -DBUILD_SHARED_LIBS=OFF -DENABLE_CJSON_TEST=OFF -DENABLE_CUSTOM_COMPILER_FLAGS=OFF
make -C build
link_harness -I. build/libcjson.a -lm
link_harness_as_program -I. build/libcjson.a -lm
