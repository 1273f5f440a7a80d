# TinyXML-2, which is one C++ file. A C compiler's driver links no sanitizer runtime for the checks left out.
unpack_source tinyxml2
flags=(-fno-sanitize=vptr,function -I. -I"$targets/verdict" -I"$targets/common")
$CC $CFLAGS "${flags[@]}" -c tinyxml2.cpp
inputs=("$recipe/harness.cpp" tinyxml2.o -lstdc++ -lm)
$CC $CFLAGS "${flags[@]}" "${inputs[@]}" $LDFLAGS $LIB_FUZZING_ENGINE -o "$out/harness"
$CC $CFLAGS "${flags[@]}" -DVERDICT_PROGRAM "$targets/common/main.c" "${inputs[@]}" $LDFLAGS -o "$out/program"
