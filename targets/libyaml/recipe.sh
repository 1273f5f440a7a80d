# LibYAML.
unpack_source libyaml
cmake -S . -B build -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF
make -C build
link_harness -Iinclude build/libyaml.a
link_harness_as_program -Iinclude build/libyaml.a
