"""Splitting a pasted command into words, as bash, cmd or PowerShell would. Nothing is ever run.

`shlex` knows neither the `$'...'` strings that browsers write nor the escapes of Windows.
"""

import re
from collections.abc import Callable

from unlogit.utils.errors import InputError

_BASH_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t\r]|\\\r?\n)+)
      | (?P<end>[|;<>\n]|&(?=[&\s]|$))
      | '(?P<single>[^']*)'
      | \$'(?P<ansi>(?:[^'\\]|\\.)*+)'
      | "(?P<double>(?:[^"\\]|\\.)*+)"
      | \\(?P<escaped>.)
      | (?P<plain>(?:[^ \t\r\n'"\\|;<>$&]|\$(?!')|&(?![&\s]|$))++)""",
    re.VERBOSE | re.DOTALL,
)
# After cmd has removed its carets, the C runtime splits the line. It reads "" and \" in quotes as a quote.
_CMD_TOKEN = re.compile(
    r"""(?P<space>[ \t\r]+)
      | (?P<end>[|<>\n]|&(?=[&\s]|$))
      | "(?P<double>(?:[^"\\]|\\.|"")*+)"
      | (?P<plain>(?:[^ \t\r\n"\\|<>&]|\\"?|&(?![&\s]|$))++)""",
    re.VERBOSE | re.DOTALL,
)
_POWERSHELL_TOKEN = re.compile(
    r"""(?P<space>(?:[ \t\r]|`\r?\n)+)
      | (?P<end>[|;<>\n])
      | '(?P<single>(?:[^']|'')*+)'
      | "(?P<double>(?:[^"`]|`.|"")*+)"
      | (?P<plain>(?:[^ \t\r\n'"`|;<>]|`[^\r\n])++)""",
    re.VERBOSE | re.DOTALL,
)
_BASH_SPECIAL = re.compile(r"""\\(?P<escaped>[$`"\\\n])|\$(?P<variable>[A-Za-z_]\w*)|(?P<command>\$\(|`)""")
_POWERSHELL_SPECIAL = re.compile(
    r"""\\?`(?P<quote>")|`(?P<escaped>.)|""|\$(?:env:)?(?P<variable>[A-Za-z_]\w*)|(?P<command>\$\()""", re.DOTALL
)
_ANSI_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[0-3][0-7]{2}|.)", re.DOTALL)
_CHARACTER_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"\\": b"\\", b"'": b"'", b'"': b'"'}
_SURROGATE_ESCAPES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def split_command(text: str) -> list[str]:
    """Return the words of the first command. `$NAME` is returned as `${NAME}`, to be expanded later."""
    if re.search(r'^\S+\s+(?:\S+\s+)*?\^"|\^\r?\n', text[:500]):
        return _split_words(re.sub(r"\^(?:\r?\n|(.))", lambda match: match[1] or "", text), _CMD_TOKEN, _unquote_cmd)
    if re.search(r'\s`\r?\n|\{\\?`"', text):
        return _split_words(text, _POWERSHELL_TOKEN, _unquote_powershell)
    return _split_words(text, _BASH_TOKEN, _unquote_bash)


def _split_words(text: str, pattern: re.Pattern[str], unquote: Callable[[str, str], str]) -> list[str]:
    words: list[str] = []
    offset, is_in_word = 0, False
    while offset < len(text):
        token = pattern.match(text, offset)
        if not token:
            raise InputError("The curl command has a quote that is never closed. Copy the whole command again.")
        offset, kind = token.end(), token.lastgroup or ""
        if kind == "end":
            if re.match(r"\s*-", text[offset:]) and token[0] == "\n":
                is_in_word = False  # options on a new line, whose backslash was lost in copying
                continue
            break
        if kind != "space":
            if not is_in_word:
                words.append("")
            words[-1] += unquote(kind, token[kind])
        is_in_word = kind != "space"
    return words


def _unquote_bash(kind: str, text: str) -> str:
    if kind == "ansi":
        # Safari and Firefox write é as \xe9, its code point, which is not valid UTF-8.
        data = _ANSI_ESCAPE.sub(_decode_ansi_escape, text.encode(errors="replace"))
        return data.decode(errors="surrogateescape").translate(_SURROGATE_ESCAPES)
    if kind in ("single", "escaped"):
        return text
    return _BASH_SPECIAL.sub(lambda match: _expand_variable(match) or match["escaped"].strip("\n"), text)


def _unquote_cmd(kind: str, text: str) -> str:
    """Backslashes are halved only before a quote, which includes the closing one."""
    pattern = r'(\\+)("|\Z)|""' if kind == "double" else r'(\\+)(")'
    return re.sub(pattern, lambda match: match[1][: len(match[1]) // 2] + match[2] if match[1] else '"', text)


def _unquote_powershell(kind: str, text: str) -> str:
    if kind == "single":
        return text.replace("''", "'")

    def replace_special(match: re.Match[str]) -> str:
        escaped = match["escaped"] or '"'
        return _expand_variable(match) or {"n": "\n", "r": "\r", "t": "\t"}.get(escaped, escaped)

    return _POWERSHELL_SPECIAL.sub(replace_special, text)


def _expand_variable(match: re.Match[str]) -> str | None:
    if match["command"]:
        raise InputError(
            "The curl command runs another command, which unlogit will not do. "
            "Put its output in an environment variable and write ${NAME} instead."
        )
    return f"${{{match['variable']}}}" if match["variable"] else None


def _decode_ansi_escape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if len(code) == 1:
        return _CHARACTER_ESCAPES.get(code, match[0])
    if code[:1] in b"uU":
        return chr(int(code[1:], 16)).encode(errors="replace")
    return bytes([int(code[1:], 16) if code[:1] == b"x" else int(code, 8)])
