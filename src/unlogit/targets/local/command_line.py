"""A program's command line: its arguments, and a form of it that holds no credential.

No pattern recognises every password, so an argument is hidden unless it is known to be public.
"""

import os.path
import re
import shlex
import shutil
from pathlib import Path

from unlogit.answers.identity import Identity, compute_digest
from unlogit.targets.http.secrets import REDACTED, Secrets
from unlogit.targets.local.table_target import hash_file
from unlogit.utils.errors import InputError
from unlogit.utils.keys import find_keys

_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|\d?>>?|<|2>&1")
# A longer word after one dash may be an option joined to its value, as in -pSECRET.
_OPTION = re.compile(r"--?|-[A-Za-z]{1,3}|--[A-Za-z][\w-]*")
_ASSIGNMENT = re.compile(r"(-{0,2}[A-Za-z][\w.-]*)=(?!=|$)(.*)", re.DOTALL)
_PUBLIC_OPTION = re.compile(r"-m|--?(model|version|variant|mode|format|output)(-name)?", re.IGNORECASE)
# A variable, a short word or number, a decimal, a subcommand of a launcher, or a file name.
_PUBLIC_VALUE = re.compile(r"\$\{\w+\}|.{0,3}|-?\d{1,4}\.\d+|exec|[\w./-]+\.(?:log|csv|json|txt|py|[Rr]|js|jar|sh)")
# The separators of a credential inside an argument, such as a connection string or an HTTP header.
_SEPARATORS = re.compile(r"[\s:;@=&,/?'\"]+")
_MIN_FRAGMENT_LENGTH = 6
_INTERPRETER = re.compile(
    r"(python|pypy|uv|rscript|r|node|deno|java|dotnet|perl|ruby|php|julia|[gm]?awk|(ba|z)?sh|pwsh|env)[\d.]*(\.exe)?",
    re.IGNORECASE,
)


class CommandLine:
    def __init__(self, text: str) -> None:
        words = _split_words(text)
        self.secrets = Secrets()
        self.arguments = [self.secrets.expand_variables(word) for word in words]
        executable = shutil.which(os.path.expanduser(self.arguments[0]))
        if executable is None:
            raise InputError(_describe_missing_program(words[0], self.arguments[0]))
        self.arguments[0], self._executable = executable, Path(executable)
        # The files that the arguments name, and the digest of each hidden value, both by argument index.
        self._paths, self._hidden_digests = dict[int, Path](), dict[int, str | None]()
        self.redacted_text = shlex.join(
            [words[0], *(self._redact_word(words, index) for index in range(1, len(words)))]
        )

    def find_source_path(self) -> Path | None:
        """Return the script that an interpreter runs, or else the program."""
        is_interpreter = _INTERPRETER.fullmatch(self._executable.name)
        return next(iter(self._paths.values()), None) if is_interpreter else self._executable

    def compute_identity(self) -> Identity:
        # A log file changes with every run of the program.
        paths = {path for path in (*self._paths.values(), self.find_source_path()) if path and path.suffix != ".log"}
        digests: dict[str, str | None] = {f"file {path.name}": None for path in paths}
        for path in sorted(paths):
            key = f"file {path.name}"
            digests[key] = compute_digest(f"{digests[key]}{hash_file(path)}")
        return Identity(digests | {f"argument {index}": digest for index, digest in self._hidden_digests.items()})

    def _redact_word(self, words: list[str], index: int) -> str:
        word, option = words[index], words[index - 1] if _OPTION.fullmatch(words[index - 1]) else ""
        if _OPTION.fullmatch(word) and not find_keys(word):
            return word
        prefix, value, expanded = "", word, self.arguments[index]
        if (assignment := _ASSIGNMENT.fullmatch(word)) and not self._is_credential(option, expanded):
            option, value = assignment.groups()
            prefix, expanded = f"{option}=", expanded[len(option) + 1 :]
        is_credential = self._is_credential(option, expanded)
        if os.path.isfile(expanded) and "${" not in value:
            if not is_credential:
                self._paths[index] = Path(expanded)
            return word
        is_public = _PUBLIC_OPTION.fullmatch(option) or _PUBLIC_VALUE.fullmatch(value) or os.path.isdir(value)
        if "${" in value or is_credential or not is_public:
            digest = compute_digest(self.secrets.remove_credentials(expanded))
            self._hidden_digests[index] = None if is_credential else digest
        if re.fullmatch(r"\$\{\w+\}", value) or (is_public and not is_credential and not find_keys(value)):
            return word
        fragments = [expanded[2:]] if expanded.startswith("-") else []
        fragments += [part for part in _SEPARATORS.split(expanded) if len(part) >= _MIN_FRAGMENT_LENGTH]
        # The words of an inline script are no credentials, and its error messages need them.
        self.secrets.add_secrets(expanded, *(find_keys(expanded) if option in ("-c", "-e") else fragments))
        self.secrets.scan_body(expanded)
        return prefix + REDACTED

    def _is_credential(self, option: str, value: str) -> bool:
        return self.secrets.is_credential((option.lstrip("-"),), value)


def _split_words(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""  # a backslash separates directories
    try:
        words = list(lexer)
    except ValueError as error:
        raise InputError(f"The command after cmd: cannot be split into arguments: {error}. Check its quotes.") from None
    if not words or "\0" in text:
        raise InputError("cmd: must be followed by a program and its arguments, as in 'cmd:python score.py'.")
    # An operator that is quoted, as in --sep ';', is a plain argument.
    if operator := next((word for word in text.split() if _SHELL_OPERATOR.fullmatch(word) and word in words), None):
        raise InputError(
            f"The command contains the shell operator {operator}, but it runs without a shell. Put it in a script, "
            "or pass it to a shell: cmd:sh -c '...'."
        )
    return words


def _describe_missing_program(word: str, expanded: str) -> str:
    if "=" in word:
        return "The command starts with a variable assignment, but it runs without a shell. Export the variable first."
    if os.path.isfile(expanded):
        return (
            f"{word} is not an executable on PATH. Name its interpreter, as in 'cmd:python {word}', or make it "
            "executable and give its path, such as ./score.sh."
        )
    return f"The program {word!r} was not found. Check its spelling, or give its path."
