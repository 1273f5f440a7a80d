"""Which frames of a stack are the program's own, and which of those only help to end it."""

import ctypes
import os
import re

from fuzzer.findings.sanitizer import Frame

_SYSTEM_MODULE = re.compile(
    r"(?:lib(?:c|m|dl|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|unwind|[almt]san|ubsan)|linux-vdso)\.so"
    r"|libclang_rt\.|ld-linux|ld-musl"
)
_SYSTEM_FILE = re.compile(
    r"/compiler-rt/|/libsanitizer/|/include/c\+\+/|/include/(?:[\w-]+/)?bits/"
    r"|^/rustc/|/rustlib/src/|^/usr/src/rustc-|/libfuzzer-sys-"
)
_RUNTIME_FUNCTION = re.compile(
    r"_*(?:[almt]san|ubsan|sanitizer|interceptor)(?:_|::)|__ff_|fuzzer::|operator (?:new|delete)"
    r"|__cxa_|__cxxabiv1::|__clang_call_terminate|__wrap__Unwind_"
    r"|<?(?:core|alloc)::|std::(?:panic|panicking|process|sys|rt)::|_*rust_(?:panic|begin_unwind|start_panic|try)"
    r"|__rustc(?:\[\w+\])?::|panic_(?:abort|unwind)::|libfuzzer_sys::"
)
_ENTRIES = ("LLVMFuzzerTestOneInput", "main", "rust_fuzzer_test_input")
# What hands a harness its input, in our runtime of any release and in libFuzzer. It allocates the input too.
_DRIVER = re.compile(r"(?:__ff_run_input|run_one|replay_stream|replay_file)$|fuzzer::Fuzzer::ExecuteCallback")
_LIBC = ctypes.CDLL("libc.so.6")

# The discriminators that instrumentation/pass/helpers.h gives to a line in a short function with no branch,
# and to a call that its function makes on every path.
_IN_WRAPPER, _UNCONDITIONAL_CALL = 0x2A6, 0x2A4
# Helpers are also known by the last word of their names, which works for any compiler's build.
_MEMORY_HELPER = re.compile(
    r"[xez]?(?:(?:[mcz]|re)?alloc(?:ate|array)?|deallocate|free|(?:str|mem)n?dup|mem(?:cpy|move|set|cmp)"
    r"|str[ln]?(?:cpy|cat|cmp|len))[0z]?"
)
_ENDING_HELPER = re.compile(
    r"v?(?:die|fatal|panic|abort|bail|bug|croak|crash|fail(?:ed|ure)?|err(?:or|x)?|log(?:ger)?|exit|quit"
    r"|assert(?:ion)?|d?check|ensure|expect|require|verify|must|unreachable|throw|terminate)f?"
)
_LOGGER = re.compile(r"log(?:ger|ging)?|fatal|panic|die|assert")  # these may be any word of the name
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")


def _is_runtime(frame: Frame) -> bool:
    return bool(
        _SYSTEM_MODULE.match(os.path.basename(frame.module))
        or _SYSTEM_FILE.search(frame.file)
        or _RUNTIME_FUNCTION.match(frame.function)
        # A sanitizer's stand-ins for libc's functions are in the program itself, under libc's names.
        or (not frame.file and frame.function.isidentifier() and hasattr(_LIBC, frame.function))
    )


def own_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The frames of the program's own code, from the failure down to its entry."""
    kept: list[Frame] = []
    for frame in frames:
        if frame.function in _ENTRIES:
            return (*kept, frame)
        if not frame.file and _DRIVER.match(frame.function):
            break
        if not _is_runtime(frame):
            kept += [frame] if frame.module or frame.file or frame.function else []
        elif not frame.file and not _SYSTEM_MODULE.match(os.path.basename(frame.module)):
            # What a sanitizer's stand-in called, and has no source, is the sanitizer's too.
            kept = [inner for inner in kept if inner.file or inner.module != frame.module]
    return tuple(kept)


def _words(function: str) -> list[str]:
    name = function.replace("(anonymous namespace)", "").partition("(")[0].partition("<")[0]
    return [word.lower() for word in _WORD.findall(name)] or [""]


def is_named_like_helper(frame: Frame, deliberate: bool) -> bool:
    """`deliberate` says that the program chose to end, as by abort, and did not fault."""
    words = _words(frame.function)
    ends = _ENDING_HELPER.fullmatch(words[-1]) or any(map(_LOGGER.fullmatch, words))
    return bool(_MEMORY_HELPER.fullmatch(words[-1]) or (deliberate and ends))


def count_helpers(frames: tuple[Frame, ...], deliberate: bool) -> int:
    """How many of the innermost frames are helpers: loggers, allocators and wrappers, where many bugs end."""
    marks = (_IN_WRAPPER, _UNCONDITIONAL_CALL) if deliberate else (_IN_WRAPPER,)
    for count, frame in enumerate(frames[:-1]):
        if frame.discriminator not in marks and not is_named_like_helper(frame, deliberate):
            return count
    return max(len(frames) - 1, 0)
