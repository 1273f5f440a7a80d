"""Reading and writing dictionaries in AFL++'s and libFuzzer's format."""

import re
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import decode_text

MAX_FILE_BYTES = 16 << 20
MAX_TOKEN_BYTES = 4096
MAX_TOKENS = 100_000

# Possessive, so that no line takes more than one pass.
_VALUE_AND_COMMENT = re.compile(rb'((?:[^"\\]|\\.)*+)"\s*+#.*', re.S)
_LEVEL = re.compile(rb"@(\d{1,9})[\s=]*+\Z")
# As editors and web pages leave them: blanks, a byte-order mark, a no-break or zero-width space, Ctrl-Z.
_BLANKS = " \t\x0b\x0c\x1a\ufeff\xa0\u200b"
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.?)", re.S)


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if len(code) == 3:
        return bytes([int(code[1:], 16)])
    if code in (b"\\", b'"'):
        return code
    shown = match.string[match.start() : match.start() + 4].decode(errors="replace")
    raise ValueError(f'bad escape {shown}; use \\\\, \\" or \\x and two hex digits')


def _entry(line: bytes) -> tuple[bytes, int]:
    """A line's token and level. As in both fuzzers, a quote inside the value may go unescaped."""
    name, _, rest = line.partition(b'"')
    if commented := _VALUE_AND_COMMENT.fullmatch(rest):
        value = commented[1]
    elif rest.endswith(b'"'):
        value = rest[:-1]
    else:
        raise ValueError('expected "value" or name="value", in straight double quotes')
    # The longest spelling of a byte is four characters.
    if len(value) > 4 * MAX_TOKEN_BYTES or len(token := _ESCAPE.sub(_unescape, value)) > MAX_TOKEN_BYTES:
        raise ValueError(f"the token is over the limit of {MAX_TOKEN_BYTES} bytes")
    level = _LEVEL.search(name)
    return token, int(level[1]) if level else 0


def parse_dictionary(content: bytes, name: str, level: int = 0) -> list[bytes]:
    """The tokens up to `level`. `name` is for messages."""
    # A token may hold bytes that are not UTF-8, which `surrogateescape` carries through unchanged.
    content = decode_text(content, name, "surrogateescape").encode(errors="surrogateescape")
    tokens = []
    for number, raw in enumerate(content.splitlines(), 1):
        line = raw and raw.decode(errors="surrogateescape").strip(_BLANKS).encode(errors="surrogateescape")
        if not line or line.startswith(b"#"):
            continue
        try:
            token, token_level = _entry(line)
        except ValueError as error:
            raise UsageError(f"{name}:{number}: {error}") from None
        if token and token_level <= level:
            tokens.append(token)
        if len(tokens) > MAX_TOKENS:
            raise UsageError(f"{name}:{number}: over the limit of {MAX_TOKENS:,} tokens")
    return tokens


def dictionary_line(token: bytes) -> bytes:
    return b'"%s"\n' % re.sub(rb'[^ -~]|["\\]', lambda match: b"\\x%02x" % match[0][0], token)


def _read(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise UsageError(f"{path}: over the limit of {limit} bytes")
    return content


def load_dictionary(spec: str | Path) -> list[bytes]:
    """The tokens of FILE, of FILE@LEVEL, or of a folder with one token a file."""
    path, level = Path(spec), 0
    if not path.exists() and (leveled := re.fullmatch(r"(.+)@(\d{1,9})", str(spec))):
        path, level = Path(leveled[1]), int(leveled[2])
    try:
        if not path.is_dir():
            return parse_dictionary(_read(path, MAX_FILE_BYTES), str(path), level)
        files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
        if len(files) > MAX_TOKENS:
            raise UsageError(f"{path}: over the limit of {MAX_TOKENS:,} tokens")
        return [token for file in files if (token := _read(file, MAX_TOKEN_BYTES))]
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot read the dictionary: {error.strerror}") from None
