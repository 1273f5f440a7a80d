"""Reading a clang command line: what it asks for, and what we must add to it."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os

from fuzzer.compiler.toolchain import ToolchainError

_TAKES_VALUE = frozenset(
    """-o -x -I -L -D -U -F -B -T -u -z -e -l -MF -MT -MQ -MJ -include -imacros -include-pch -isystem -iquote
    -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -Xlinker -Xclang -Xassembler -Xpreprocessor
    -mllvm -target -arch --param --sysroot --config -resource-dir -rpath -working-directory
    --serialize-diagnostics""".split()  # noqa: SIM905
)
_STOPS_BEFORE_CODE = frozenset(("-E", "-M", "-MM", "-fsyntax-only", "--analyze", "--precompile"))
_STOPS_BEFORE_LINK = _STOPS_BEFORE_CODE | {"-c", "-S"}
_OURS = ("fuzzer", "fuzzer-no-link")


def _call(result: str, name: str, parameter: str = "void", argument: str = "") -> str:
    """An expression that calls the runtime and needs no header, in C and in C++."""
    return f'__extension__({{extern {result} {name}({parameter}) __asm__("{name}"); {name}({argument});}})'


_MACROS = (
    "-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION=1",
    "-D__AFL_COMPILER=1",
    "-D__AFL_HAVE_MANUAL_CONTROL=1",
    "-D__AFL_FUZZ_INIT()=",
    "-D__AFL_INIT()=" + _call("void", "__ff_init"),
    "-D__AFL_LOOP(n)=" + _call("int", "__ff_loop", "unsigned", "n"),
    "-D__AFL_FUZZ_TESTCASE_BUF=" + _call("unsigned char *", "__ff_buffer"),
    "-D__AFL_FUZZ_TESTCASE_LEN=" + _call("unsigned", "__ff_buffer_length"),
)


def split_response_file(text: str) -> list[str]:
    """Clang's rules: blanks separate, both kinds of quote group, and a backslash escapes anywhere."""
    words: list[str] = []
    word: list[str] = []
    quote = ""
    characters = iter(text.removeprefix("\ufeff"))
    for character in characters:
        if character == "\\":
            word.append(next(characters, "\\"))
        elif character == quote:
            quote = ""
        elif not quote and character in "'\"":
            quote = character
        elif quote or character not in " \t\r\n":
            word.append(character)
        elif word:
            words.append("".join(word))
            word = []
    return [*words, "".join(word)] if word else words


def expand(arguments: list[str], within: tuple[str, ...] = ()) -> list[str]:
    """`arguments` with each @file replaced by its words. One that cannot be read is left to clang."""
    words = []
    for argument in arguments:
        if not argument.startswith("@") or not os.path.isfile(argument[1:]):
            words.append(argument)
            continue
        path = os.path.realpath(argument[1:])
        if path in within:
            raise ToolchainError(f"{argument}: the response file includes itself")
        with open(path, "rb") as file:
            words += expand(split_response_file(os.fsdecode(file.read())), (*within, path))
    return words


class Command:
    """One run of the compiler. `arguments` are the user's, less the sanitizers that we stand in for."""

    def __init__(self, words: list[str]) -> None:
        self.arguments: list[str] = []
        self.flags: set[str] = set()
        self.has_input = False
        self.wants_harness = False
        self._only_assembler = True
        language = ""
        remaining = iter(words)
        for word in remaining:
            if word in _TAKES_VALUE:
                value = next(remaining, None)
                self.arguments += [word] if value is None else [word, value]
                self.has_input |= word in ("-l", "-Xlinker")
                if word == "-x":
                    language = value or ""
                elif word == "-Xlinker":
                    self.flags.add(value or "")
                continue
            if word.startswith(("-fsanitize=", "-fno-sanitize=")):
                self.arguments += self._without_libfuzzer(word)
                continue
            self.arguments.append(word)
            if word == "-" or not word.startswith("-"):
                self.has_input = True
                self._only_assembler &= language.startswith("assembler") or word.endswith((".s", ".S"))
                if language.endswith("-header") or (not language and word.endswith((".h", ".hpp", ".hh"))):
                    self.flags.add("-c")
            elif word.startswith("-Wl,"):
                self.flags.update(
                    word.split(",")[1:] if word.endswith((",-r", "-relocatable", "-shared")) else ()
                )
                self.has_input = True
            else:
                self.flags.add(word)
                self.has_input |= word.startswith("-l")
                if word.startswith("-x"):
                    language = word[2:]

    def _without_libfuzzer(self, word: str) -> list[str]:
        option, _, value = word.partition("=")
        names = value.split(",")
        if "fuzzer" in names or "all" in names:
            self.wants_harness = option == "-fsanitize"
        others = [name for name in names if name not in _OURS]
        return [f"{option}={','.join(others)}"] if others else []

    @property
    def makes_code(self) -> bool:
        return self.has_input and not self.flags & _STOPS_BEFORE_CODE

    def _link_arguments(self, support: str) -> list[str]:
        # A partial link gets the runtime later; a program without libc cannot hold it.
        shared = self.flags & {"-shared", "--shared"}
        freestanding = not shared and self.flags & {"-nostdlib", "-nodefaultlibs"} and "-lc" not in self.flags
        if self.flags & {*_STOPS_BEFORE_LINK, "-r", "--relocatable", "-m32", "-m16"} or freestanding:
            return []
        words = ["-u", "__ff_copy", "-u", "__ff_trace_numbers", f"{support}/runtime.a"]
        if self.wants_harness and not shared:
            words.insert(0, f"{support}/harness.a")
            # As with libFuzzer, whose harnesses count on getting libm.
            words += ["-lm", "-lpthread"]
        if self.flags & {"-nostdlib", "-nodefaultlibs"}:
            words.append("-lc")
        return [part for word in words for part in ("-Xlinker", word)]

    def for_clang(self, support: str | None) -> list[str]:
        """Ours go first, so that the user's flags override them; libraries go last."""
        if not self.has_input and "-dM" not in self.flags:
            return self.arguments
        before, after = list(_MACROS), []
        if support:
            before.append(f"-fpass-plugin={support}/pass.so")
            if not self._only_assembler:
                before.append("-gline-tables-only")
            after = self._link_arguments(support)
            if after and self.wants_harness:
                before += ["-Xlinker", "--undefined=LLVMFuzzerTestOneInput"]
        arguments = self.arguments
        if "--" in arguments:  # all that follows is a file, so our libraries must be files too
            after = [word for word in after if word.endswith(".a")]
            before += ["-Wl,-u,__ff_copy,-u,__ff_trace_numbers"] if after else []
        return ["--start-no-unused-arguments", *before, "--end-no-unused-arguments", *arguments, *after]
