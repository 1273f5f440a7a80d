# The last steps of a recipe. Sourced by targets/build. ARGS are include paths, archives and libraries.

link_harness() { # ARGS...
  $CC $CFLAGS -I"$targets/common" "$recipe/harness.c" "$@" $LDFLAGS $LIB_FUZZING_ENGINE -o "$out/harness"
}

# For a library that has no tool, or whose tool would write files or run commands that the input names.
link_harness_as_program() { # ARGS...
  $CC $CFLAGS -I"$targets/common" "$recipe/harness.c" "$targets/common/main.c" "$@" $LDFLAGS -o "$out/program"
}
