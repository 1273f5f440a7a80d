# The last step of a recipe whose harness includes verdict.h. ARGS are as for link_harness.

link_with_verdict() { # ARGS...
  link_harness -I"$targets/verdict" "$@"
  link_harness_as_program -I"$targets/verdict" -DVERDICT_PROGRAM "$@"
}
