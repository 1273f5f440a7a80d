"""Reading a compiler's command line: what it asks for."""

# On the usual path of fuzzer-cc, so it imports only what the interpreter has loaded anyway.
import os

from fuzzer.base.errors import RunError

TAKES_VALUE = frozenset(
    """-o -x -I -L -D -U -F -B -T -A -u -z -e -l -MF -MT -MQ -MJ -include -imacros -include-pch -isystem
    -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -isystem-after -cxx-isystem -ivfsoverlay
    -Xlinker -Xclang -Xassembler -Xpreprocessor -Xanalyzer -mllvm -target -arch -resource-dir -rpath -dumpdir
    -working-directory --param --sysroot --config --output --language --include --for-linker
    -iquote --serialize-diagnostics""".split()  # noqa: SIM905
)
_STOPS_BEFORE_CODE = frozenset(
    ("-E", "-M", "-MM", "-fsyntax-only", "-emit-ast", "--analyze", "--precompile", "--preprocess")
)
_STOPS_BEFORE_LINK = _STOPS_BEFORE_CODE | {"-c", "-S", "--compile", "--assemble", "--emit-static-lib"}
_HEADER_ENDINGS = (".h", ".H", ".hh", ".hpp", ".hxx")
_OURS = ("fuzzer", "fuzzer-no-link")
# The archives of libFuzzer and of AFL++'s driver, as scripts name them in place of -fsanitize=fuzzer.
_ENGINES = ("FuzzingEngine", "Fuzzer", "AFLDriver")
_CLANG_LISTS = {
    "-fsanitize-coverage-allowlist": "FUZZER_CLANG_ALLOWLISTS",
    "-fsanitize-coverage-whitelist": "FUZZER_CLANG_ALLOWLISTS",
    "-fsanitize-coverage-ignorelist": "FUZZER_CLANG_DENYLISTS",
    "-fsanitize-coverage-blacklist": "FUZZER_CLANG_DENYLISTS",
}
_PROBE_SIGNS = ("conftest", "CMakeTmp", "CMakeScratch", "CompilerId", "meson-private")
_RECORDED_OPTIONS = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include")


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


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK) and not os.path.isdir(path)


def expand(arguments: list[str], within: tuple[str, ...] = ()) -> list[str]:
    """`arguments` with each @file replaced by its words. One that cannot be read is left to clang."""
    words = []
    for argument in arguments:
        if not argument.startswith("@") or not _is_readable(argument[1:]):
            words.append(argument)
            continue
        path = os.path.realpath(argument[1:])
        if path in within:
            raise RunError(f"{argument}: the response file includes itself")
        with open(argument[1:], "rb") as file:
            words += expand(split_response_file(os.fsdecode(file.read())), (*within, path))
    return words


def _is_engine(word: str) -> bool:
    if word.startswith("-"):
        return word.startswith("-l") and word[2:] in _ENGINES
    name = os.path.basename(word)
    is_clangs = name.startswith("libclang_rt.fuzzer") and name.endswith(".a")
    # A project may have an archive of its own by such a name.
    return is_clangs or (name in [f"lib{one}.a" for one in _ENGINES] and not _is_ours(word))


def _is_ours(path: str) -> bool:
    from fuzzer.compiler.linked_files import marks_in

    return bool(marks_in([path], (b"ff_graph",)))


class Command:
    """One run of the compiler. Its `arguments` are the user's, less the engines that we stand in for."""

    def __init__(self, words: list[str], is_cxx: bool, implied: list[str] | None = None) -> None:
        """`implied` are flags that the environment asks for."""
        self.implied = implied or []
        self.words, self.is_cxx = [*self.implied, *words], is_cxx
        self.sanitizers: set[str] = set()
        self.names_an_engine = False
        self.clang_lists: dict[str, list[str]] = {name: [] for name in _CLANG_LISTS.values()}
        self._inputs: list[str] = []
        self._library_folders: list[str] = []
        self.preprocessing: list[str] = []  # pairs of an option and its value
        self.arguments: list[str] = []
        self.flags: set[str] = set()
        self._linker_flags: set[str] = set()
        self._input_kinds: set[str] = set()  # "header", "assembler", "other"
        self.language = ""
        self._target = ""
        self._wide_pointers = True
        self._lacks_value = False
        for word in self.implied:
            if word.startswith("-fsanitize="):
                self._without_libfuzzer(word)
        remaining = iter(words)
        for word in remaining:
            if word in TAKES_VALUE:
                value = next(remaining, None)
                self._lacks_value = value is None
                self.arguments += [word] if value is None else [word, value]
                self._note_option(word, value or "")
            elif word.startswith(("-fsanitize=", "-fno-sanitize=")):
                self.arguments += self._without_libfuzzer(word)
            elif word.startswith(("-fsanitize-coverage", "-fno-sanitize-coverage")):
                option, _, path = word.partition("=")
                if option in _CLANG_LISTS:
                    self.clang_lists[_CLANG_LISTS[option]].append(path)
            elif _is_engine(word):
                self.names_an_engine = True
            else:
                self.arguments.append(word)
                if word in ("-flegacy-pass-manager", "-fno-experimental-new-pass-manager"):
                    self.arguments.append("-fno-legacy-pass-manager")  # which would ignore our plugin
                self._note_word(word)

    def _note_option(self, option: str, value: str) -> None:
        if option in _RECORDED_OPTIONS:
            self.preprocessing += [option, value]
        elif option in ("-x", "--language"):
            self.language = "" if value == "none" else value
        elif option in ("-target", "--target"):
            self._target = value
        elif option in ("-Xlinker", "--for-linker", "-Wl"):
            self._linker_flags.update(value.split(","))
            self._inputs += value.split(",")
            self._input_kinds.add("other")
        elif option == "-L":
            self._library_folders.append(value)
        elif option == "-l":
            self.flags.add(option + value)
            self._input_kinds.add("other")

    def _note_word(self, word: str) -> None:
        if word == "-" or not word.startswith("-"):
            self._input_kinds.add(self._kind_of_input(word))
            self._inputs.append(word)
        elif word in ("-m64", "-m32", "-mx32", "-m16"):
            self._wide_pointers = word == "-m64"
        elif word.startswith(("-x", "-l", "-L", "-D", "-U", "-I")):
            self._note_option(word[:2], word[2:])
        elif word.startswith("-Wl,"):
            self._note_option("-Wl", word[4:])
        elif word.startswith(("--language=", "--target=", "--for-linker=")):
            self._note_option(*word.split("=", 1))
        else:
            self.flags.add(word)
            self.preprocessing += ["-std", word[5:]] if word.startswith("-std=") else []

    def _kind_of_input(self, path: str) -> str:
        if self.language.endswith("-header") or (not self.language and path.endswith(_HEADER_ENDINGS)):
            return "header"
        if self.language.startswith("assembler") or (not self.language and path.endswith((".s", ".S"))):
            return "assembler"
        return "other"

    def _without_libfuzzer(self, word: str) -> list[str]:
        option, _, value = word.partition("=")
        names = value.split(",")
        if option == "-fsanitize":
            self.sanitizers |= set(names)
        else:
            self.sanitizers -= self.sanitizers if "all" in names else set(names)
        others = [name for name in names if name not in _OURS]
        return [f"{option}={','.join(others)}"] if others else []

    @property
    def is_shared(self) -> bool:
        return bool((self.flags | self._linker_flags) & {"-shared", "--shared", "-Bshareable"})

    @property
    def lacks_default_libraries(self) -> bool:
        return bool(self.flags & {"-nostdlib", "-nodefaultlibs", "-nolibc"})

    @property
    def has_unwinder(self) -> bool:
        """Whether the link has libgcc's unwinder, with which the runtime records a crash's stack."""
        others = ("-unwindlib=none", "-rtlib=compiler-rt")
        return not self.lacks_default_libraries and not any(flag.endswith(others) for flag in self.flags)

    @property
    def does_work(self) -> bool:
        """Otherwise it only asks the compiler something, or is in error."""
        return not self._lacks_value and (bool(self._input_kinds) or "-dM" in self.flags)

    @property
    def makes_code(self) -> bool:
        return bool(self._input_kinds) and not self.flags & _STOPS_BEFORE_CODE

    @property
    def only_assembles(self) -> bool:
        return self._input_kinds == {"assembler"}

    @property
    def is_probe(self) -> bool:
        """Whether it seems to be a configure step's test, which takes any output for a failure."""
        return any(sign in path for path in (os.getcwd(), *self._inputs) for sign in _PROBE_SIGNS)

    @property
    def other_machine(self) -> str:
        """What the code is for, if not for this kind of machine: a build's BPF programs, say, or firmware."""
        processor, _, system = self._target.replace("amd64", "x86_64").partition("-")
        if self._target and not (processor == os.uname().machine and "linux" in system):
            return self._target
        return "" if self._wide_pointers else "32-bit pointers"

    @property
    def is_instrumented(self) -> bool:
        return self.makes_code and not self.other_machine

    def linked_files(self) -> list[str]:
        """Paths at which the link may read something, less those in the system's own folders."""
        names = [flag[2:] for flag in self.flags if flag.startswith("-l")]
        files = [
            name[1:] if name[:1] == ":" else f"lib{name}.{kind}" for name in names for kind in ("a", "so")
        ]
        return [
            *self._inputs,
            *(os.path.join(folder, file) for folder in self._library_folders for file in files),
        ]

    @property
    def needs_runtime(self) -> bool:
        """A partial link gets the runtime later; a program without libc cannot hold it."""
        links = self._input_kinds != {"header"} and not self.flags & _STOPS_BEFORE_LINK
        partial = "-r" in self.flags or self._linker_flags & {"-r", "-i", "-Ur", "--relocatable"}
        has_libc = self.is_shared or not self.lacks_default_libraries or "-lc" in self.flags
        return self.is_instrumented and links and not partial and has_libc
