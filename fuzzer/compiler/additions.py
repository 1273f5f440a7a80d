"""What fuzzer-cc adds to a command: macros, instrumentation and the runtime."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os

from fuzzer.compiler.arguments import Command

# A program records how it was built. fuzzer/target/build_record.py is the reader.
UNIT_RECORD, LINK_RECORD = "__ff_unit_", "__ff_link_"
# runtime/string_hooks.c and runtime/signal_hooks.c stand in for these.
_COMPARING = "memcmp bcmp strcmp strncmp strcasecmp strncasecmp strstr strcasestr memmem".split()  # noqa: SIM905
_HANDLING = ("sigaction", "signal", "__sysv_signal")
_GCC_FLAGS = (
    "-fsanitize-coverage=trace-pc,trace-cmp",
    "-g1",
    # Or the optimiser would hide branches and comparisons, before they are instrumented or after.
    "-fno-ssa-phiopt",
    "-fno-tree-switch-conversion",
    "--param=logical-op-non-short-circuit=0",
    *(f"-fno-builtin-{name}" for name in _COMPARING),
)


def _macros(is_gcc: bool) -> list[str]:
    def call(result: str, name: str, parameter: str = "void", argument: str = "") -> str:
        """An expression that calls the runtime and needs no header, in C and in C++."""
        declaration = f'extern {result} {name}({parameter}) __asm__("{name}");'
        if not is_gcc:
            # Inside an unnamed namespace, clang takes it for a static function that lacks a body.
            declaration = (
                '_Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \\"-Weverything\\"") '
                f'{declaration} _Pragma("clang diagnostic pop")'
            )
        return f"__extension__({{{declaration} {name}({argument});}})"

    def flag(name: str) -> str:
        return f"extern int {name}; int {name} = 1;"

    definitions = {
        "FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION": "1",
        "__AFL_COMPILER": "1",
        "__AFL_HAVE_MANUAL_CONTROL": "1",
        "__AFL_FUZZ_INIT()": "",
        "__AFL_INIT()": call("void", "__ff_init"),
        "__AFL_LOOP(n)": call("int", "__ff_loop", "unsigned", "n"),
        "__AFL_FUZZ_TESTCASE_BUF": call("unsigned char *", "__ff_buffer"),
        "__AFL_FUZZ_TESTCASE_LEN": call("unsigned", "__ff_buffer_length"),
        "__AFL_COVERAGE()": flag("__afl_selective_coverage"),
        "__AFL_COVERAGE_START_OFF()": flag("__afl_selective_coverage_start_off"),
        **{
            f"__AFL_COVERAGE_{name.upper()}()": call("void", f"__afl_coverage_{name}")
            for name in ("on", "off", "discard", "skip")
        },
        # AFL++'s are whole statements, so a semicolon after them may be left out.
        "__AFL_LEAK_CHECK()": f"{{{call('void', '__ff_leak_check')};}}",
        "__AFL_LSAN_OFF()": call("void", "__ff_lsan_off") + ";",
        "__AFL_LSAN_ON()": call("void", "__ff_lsan_on") + ";",
    }
    return [f"-D{name}={value}" for name, value in definitions.items()]


def _for_linker(*words: str) -> list[str]:
    # Not -Wl, which would split a path at its commas.
    return [part for word in words for part in ("-Xlinker", word)]


def _record(mark: str, words: list[str]) -> str:
    """The current folder and `words`, in letters and digits, so that it can be a symbol's name."""
    return mark + os.fsencode("\0".join((os.getcwd(), *words))).hex()


def _for_sancov(command: Command, is_gcc: bool) -> list[str]:
    """For the linker, if some of the code has SanitizerCoverage's instrumentation and not our pass's."""
    from fuzzer.compiler.linked_files import marks_in

    found = marks_in(files := command.linked_files(), (b"__sanitizer_cov_", b"rust_eh_personality"))
    if not is_gcc and b"__sanitizer_cov_" not in found:
        return []
    # A sanitizer has hooks that do nothing, which would be linked in place of ours.
    wanted, wrapped = ["__ff_sancov_hooks", "__ff_signal_hooks"], [*_HANDLING]
    if not command.sanitizers & {"address", "memory", "thread"}:  # which report these calls themselves
        wanted.append("__ff_string_hooks")
        wrapped += _COMPARING
    renamed = []
    if any(os.path.basename(path).startswith("libstd-") and path.endswith(".so") for path in files):
        wanted.append("__ff_raise")
        renamed = ["--defsym=_Unwind_RaiseException=__ff_raise"]
    elif b"rust_eh_personality" in found:
        wanted.append("__wrap__Unwind_RaiseException")
        wrapped.append("_Unwind_RaiseException")
    return [*(f"--undefined={name}" for name in wanted), *(f"--wrap={name}" for name in wrapped), *renamed]


def _link_arguments(command: Command, runtime: str, is_gcc: bool) -> tuple[list[str], list[str]]:
    """What goes before the user's arguments, and what after."""
    before = ["-u", "__ff_copy", "-u", "__ff_trace_numbers", *_for_sancov(command, is_gcc)]
    # rustc ends even a static link with -Bdynamic.
    libc = "-l:libc.a" if command.flags & {"-static", "-static-pie"} else "-lc"
    archives, libraries = [f"{runtime}/runtime.a"], [libc] if command.lacks_default_libraries else []
    if command.has_unwinder:
        before += ["-u", "__ff_unwinder"]
    if not command.is_shared:
        language = "c++" if command.is_cxx else "c"
        before.append(f"--defsym={_record(LINK_RECORD, [language, *command.words])}=0")
        # clang links a sanitizer before everything else, and gcc may link it after.
        archives[:0] = [] if is_gcc and command.sanitizers else [f"{runtime}/no_sanitizer.a"]
        before += [f"{runtime}/first.o"] * ("address" in command.sanitizers)
    if "fuzzer" in command.sanitizers and not command.is_shared:
        # As with libFuzzer: first and whole, so that no other `main` is taken in silence, and with the
        # libraries that harnesses count on getting.
        before += ["--whole-archive", f"{runtime}/harness.a", "--no-whole-archive"]
        libraries[:0] = ["-lm", "-lpthread"]
        if not command.is_cxx and not is_gcc and "-nostdlib++" not in command.flags:
            cxx = "-lc++" if "-stdlib=libc++" in command.flags else "-lstdc++"
            libraries[:0] = ["--push-state", "--as-needed", cxx, "--pop-state"]
    elif command.names_an_engine and not command.is_shared:
        archives.insert(0, f"{runtime}/harness.a")  # an archive's `main` is taken only if there is no other
    if "--" in command.flags:  # all that follows is a file, so nothing of ours but a file can come after
        return _for_linker(*before, *libraries), [] if command.language else archives
    return _for_linker(*before), _for_linker(*archives, *libraries)


def _pass_arguments(command: Command, plugin: str) -> list[str]:
    words, flags = [f"-fpass-plugin={plugin}", "-gline-tables-only"], command.flags
    words += ["-Xclang", "-record-command-line", "-Xclang", _record(UNIT_RECORD, command.preprocessing)]
    if flags & {"-g0", "-ggdb0"}:
        # Asking for remarks, here of no pass, makes clang track lines without debug information.
        words.append("-Rpass=^$")
    if any(flag.lstrip("-").startswith("save-temps") for flag in flags):
        # Under DWARF 5, clang's assembler warns about the lines of preprocessed source.
        words.append("-fdebug-default-version=4")
    if flags & {"-fno-integrated-as", "-no-integrated-as"}:
        # For an older assembler, clang leaves out the flag that saves the graph from --gc-sections.
        words.append("-fbinutils-version=2.36")
    return words


def _unless_unused(words: list[str]) -> list[str]:
    return ["--start-no-unused-arguments", *words, "--end-no-unused-arguments"] if words else []


def for_clang(command: Command, plugin: str | None, runtime: str | None) -> list[str]:
    """Ours go first, so that the user's flags override them; libraries go last."""
    if not command.does_work:
        return command.arguments
    before, after = _link_arguments(command, runtime, is_gcc=False) if runtime else ([], [])
    if plugin and not command.only_assembles:
        before += _pass_arguments(command, plugin)
    ours = [*_macros(is_gcc=False), *command.implied, *before]
    return [
        *_unless_unused(ours),
        *command.arguments,
        *(after if "--" in command.flags else _unless_unused(after)),
    ]


def for_gcc(command: Command, runtime: str | None) -> list[str]:
    if not command.does_work:
        return command.arguments
    before, after = _link_arguments(command, runtime, is_gcc=True) if runtime else ([], [])
    # A link needs them too: under LTO, it is the link that instruments.
    if command.is_instrumented and not command.only_assembles:
        before += _GCC_FLAGS
    return [*_macros(is_gcc=True), *command.implied, *before, *command.arguments, *after]
