"""AFL++'s environment variables: which of them choose what in a build, and which a build ignores."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os

from fuzzer.base.errors import RunError

# As in AFL++, any value switches one on.
_FLAGS = {
    "AFL_USE_ASAN": "-fsanitize=address -fno-omit-frame-pointer -U_FORTIFY_SOURCE",
    "AFL_USE_MSAN": "-fsanitize=memory -fno-omit-frame-pointer -U_FORTIFY_SOURCE",
    "AFL_USE_UBSAN": "-fsanitize=undefined -fno-sanitize-recover=undefined -fno-omit-frame-pointer",
    "AFL_USE_TSAN": "-fsanitize=thread -fno-omit-frame-pointer",
    "AFL_USE_LSAN": "-fsanitize=leak -fno-omit-frame-pointer",
    "AFL_USE_RTSAN": "-fsanitize=realtime",
    "AFL_USE_CFISAN": "-flto -fsanitize=cfi -fvisibility=hidden",
    "AFL_HARDEN": "-fstack-protector-all -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2",
    "AFL_NO_BUILTIN": "-fno-builtin-strcmp -fno-builtin-strncmp -fno-builtin-strcasecmp "
    "-fno-builtin-strncasecmp -fno-builtin-memcmp -fno-builtin-bcmp -fno-builtin-strstr",
}
_FLAGS_FOR_GCC = {"AFL_USE_CFISAN": "-fcf-protection=full"}
# Each of ours, and then its names in AFL++.
LISTS = (
    ("FUZZER_ALLOWLIST", "AFL_LLVM_ALLOWLIST", "AFL_GCC_ALLOWLIST", "AFL_LLVM_WHITELIST",
     "AFL_LLVM_INSTRUMENT_FILE", "AFL_GCC_WHITELIST", "AFL_GCC_INSTRUMENT_FILE"),
    ("FUZZER_DENYLIST", "AFL_LLVM_DENYLIST", "AFL_GCC_DENYLIST", "AFL_LLVM_BLOCKLIST", "AFL_GCC_BLOCKLIST"),
)  # fmt: skip
_READ_ELSEWHERE = ("AFL_CC", "AFL_CXX", "AFL_CC_COMPILER", "AFL_NOOPT", *LISTS[0], *LISTS[1])
# What these ask for is so in every build.
_ALWAYS_SO = ("AFL_CMPLOG", "AFL_LLVM_CMPLOG", "AFL_GCC_CMPLOG", "AFL_DONT_OPTIMIZE")
_PREFIXES = ("AFL_LLVM_", "AFL_GCC_", "AFL_USE_", "AFL_LD_", "AFL_AS", "AFL_REAL_", "AFL_NO_CFG_")
_OTHERS = ("AFL_INST_RATIO", "AFL_NGRAM_SIZE", "AFL_KEEP_ASSEMBLY", "AFL_DISABLE_LLVM_INSTRUMENTATION")
_REASONS = {
    "AFL_LLVM_LAF_": "the operands of every comparison are traced, so none needs splitting",
    "AFL_LLVM_DICT2FILE": "no file is written, since the fuzzer reads the constants from the program",
    "AFL_USE_": "it is for programs that are not rebuilt; use AFL_USE_ASAN",
    "": "fuzzer-cc has one kind of instrumentation; FUZZER_ALLOWLIST and FUZZER_DENYLIST limit it",
}


def is_for_builds(name: str) -> bool:
    return name.startswith(_PREFIXES) or name in (*_FLAGS, *_READ_ELSEWHERE, *_ALWAYS_SO, *_OTHERS)


def chosen_flags(is_gcc: bool) -> list[str]:
    if is_gcc and "AFL_USE_MSAN" in os.environ:
        raise RunError("AFL_USE_MSAN: gcc has no MemorySanitizer; unset FUZZER_COMPILER to build with clang")
    flags = _FLAGS | _FLAGS_FOR_GCC if is_gcc else _FLAGS
    return [flag for name in flags if name in os.environ for flag in flags[name].split()]


def ignored() -> list[str]:
    """A note for each that would change a build of AFL++'s, and changes nothing here."""
    known = (*_FLAGS, *_READ_ELSEWHERE, *_ALWAYS_SO)
    return [
        f"{name} is ignored: {next(why for prefix, why in _REASONS.items() if name.startswith(prefix))}"
        for name in os.environ
        if name.startswith("AFL_") and is_for_builds(name) and name not in known
    ]
