"""`cmd:` targets."""

import shlex
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unlogit
from support.local_targets import EXPECTED, SAMPLE, assert_recovers_model, list_refusals, query_target, write_program
from support.released_targets import ROWS, TEXTS, predict_text
from unlogit import InputError, TargetError
from unlogit.targets.local.program import Program

PRINT_SCORES = "for row in rows: print(score(row))\n"
OUTPUT_FORMATS = {
    "header": "print('score')\n" + PRINT_SCORES,
    "pandas series": "print(0)\n" + PRINT_SCORES,
    "pandas index": "print(',0')\nfor i, row in enumerate(rows): print(f'{i},{score(row)}')",
    "R": """print('"","x"')\nfor i, row in enumerate(rows): print(f'"{i + 1}",{score(row)}')""",
    "R print": "for row in rows: print('[1]', score(row))",
    "BOM, CRLF, empty lines": "print('\\ufeffscore\\r\\n\\r')\nfor r in rows: print(score(r), end='\\r\\n\\n')",
    "repeated inputs": "print('id,age,bmi,region,pd')\n"
    "for i, r in enumerate(rows): print(i, *r.values(), score(r), sep=',')",
    "two columns": "for row in rows: print(1 - score(row), score(row), sep=',')",
    "savetxt": "for row in rows: print(f'{1 - score(row):.18e} {score(row):.18e}')",
    "tabs": "print('decision\\tprobability')\n"
    "for r in rows: print('no' if score(r) < .5 else 'yes', score(r), sep='\\t')",
    "no header, label first": "for r in rows: print('no' if score(r) < .5 else 'yes', score(r), sep=',')",
    "no header, class first": "for r in rows: print(int(score(r) > .5), score(r), sep=',')",
    "decimal comma": "print('id;score')\n"
    "for i, r in enumerate(rows): print(i, str(score(r)).replace('.', ','), sep=';')",
    "JSON lines": """for row in rows: print('{"model": "a,b", "score": %r}' % score(row))""",
}


@pytest.mark.parametrize("output_format", OUTPUT_FORMATS)
def test_output_formats_give_the_same_model(tmp_path, output_format):
    assert_recovers_model(write_program(tmp_path, OUTPUT_FORMATS[output_format]))


@pytest.mark.parametrize("specifier", [".3f", ".10f", ".6g"])
def test_bounds_hold_at_the_written_precision(tmp_path, specifier):
    target = write_program(tmp_path, f"for row in rows: print(format(score(row), '{specifier}'))")
    result = assert_recovers_model(target, rtol=2e-3)
    low, high = (np.ravel(bound)[result.model.term_names.index("age")] for bound in result.coef_bounds)
    assert low <= 0.04 <= high


@pytest.mark.parametrize("header", ["", "print('decision')\n", "print('x')\n"])
def test_labels_are_read_with_or_without_a_header(tmp_path, header):
    target = write_program(tmp_path, header + "for row in rows: print('bad risk' if score(row) > 0.5 else 'None')")
    expected = np.where(EXPECTED > 0.5, "bad risk", "None").tolist()
    assert query_target(target) == expected
    assert query_target(Program(target, batch_size=3), SAMPLE[:12], SAMPLE) == expected[:12]


def test_answer_option_selects_a_column(tmp_path):
    target = write_program(tmp_path, "print('a,b')\nfor r in rows: print(int(r['age']) ** 3, score(r), sep=',')")
    assert_recovers_model(target, answer="b")


@pytest.mark.parametrize("header", ["", "print('score')\n"])
@pytest.mark.parametrize("token", ["", '""', "NA", "nan", "None", "inf"])
def test_missing_answers_are_rejected_rows(tmp_path, header, token):
    replies = query_target(
        write_program(tmp_path, header + f"for r in rows: print(score(r) if r['bmi'] else {token!r})")
    )
    is_missing = SAMPLE.bmi.isna().to_numpy()
    assert is_missing.any() and list_refusals(replies) == is_missing.tolist()
    np.testing.assert_allclose(np.array(replies, dtype=object)[~is_missing].astype(float), EXPECTED[~is_missing])


def test_input_csv_is_exact_and_minimally_quoted(tmp_path):
    rows = pd.DataFrame({"a,b": [0.1 + 0.2, np.nan], "n": [1, 2], "flag": [True, False], "t": ['é "x",\ny', "=1;$(x)"]})
    (tmp_path / "copy.sh").write_text(f"cat > {tmp_path}/input.csv; echo 1; echo 2")
    assert query_target(f"cmd:sh {tmp_path}/copy.sh", rows) == [1, 2]
    expected = '"a,b",n,flag,t\n0.30000000000000004,1,True,"é ""x"",\ny"\n,2,False,=1;$(x)\n'
    assert (tmp_path / "input.csv").read_text() == expected


def test_text_model_reads_a_text_column(tmp_path):
    body = "for r in rows: w = r['text'].split(); "
    body += "print(1 / (1 + math.exp(.9 * w.count('bad') - 1.3 * w.count('good') + .1)))"
    result = unlogit.recover(write_program(tmp_path, body), TEXTS)
    np.testing.assert_allclose(result.model(TEXTS), predict_text(TEXTS), rtol=1e-9)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for row in rows[1:]: print(score(row))", "wrote 39 answers for 40 rows"),
        ("print('score')\nfor row in rows[1:]: print(score(row))", "wrote 39 answers for 40 rows"),
        ("print(0.5)\n" + PRINT_SCORES, "wrote 41 answers for 40 rows.*skip the header"),
        (PRINT_SCORES + "print('done')", "wrote 41 answers.*last line is 'done'"),
        ("print('no model', file=sys.stderr)", "(?s)wrote 0 answers.*no model"),
        ("for row in rows: print(f'{score(row):.3f}'.replace('.', ','))", "decimal comma"),
        ("print('a,b')\n" + PRINT_SCORES, "with 1 columns, but its first line has 2"),
        ("print('age,p')\nfor r in rows[::-1]: print(r['age'], score(r), sep=',')", "another order.*'age'"),
        ("print('age,bmi')\nfor r in rows: print(r['age'], r['bmi'], sep=',')", "inputs and nothing else"),
        ("while True: print('0.5\\n' * 100_000)", "more than the limit"),
        ("import os; os.kill(os.getpid(), 9)", "ended by signal 9"),
        ("print('x' * 200_000, 'the cause', file=sys.stderr); sys.exit(3)", "(?s)status 3.*x{99} the cause"),
    ],
)
def test_failures_are_named(tmp_path, body, message):
    with pytest.raises(TargetError, match=message) as error:
        query_target(write_program(tmp_path, body))
    assert len(str(error.value)) < 3000


def test_failing_row_is_found(tmp_path):
    with pytest.raises(TargetError, match="ValueError") as error:
        query_target(write_program(tmp_path, "for row in rows: print(float(row['bmi']))"))
    assert error.value.row["bmi"] is None


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.mark.parametrize("ending", ["wait", "exit 0"])
def test_timeout_kills_the_process_group(tmp_path, ending):
    (tmp_path / "hang.sh").write_text(f"sleep 60 & echo $! > {tmp_path}/pid; echo loading >&2; {ending}")
    with pytest.raises(TargetError, match=r"(?s)timeout of 0.5 s.*loading"):
        query_target(Program(f"sh {tmp_path}/hang.sh", timeout=0.5))
    deadline = time.monotonic() + 10
    while is_running((tmp_path / "pid").read_text().strip()):
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cmd:", "followed by a program"),
        ("cmd:no-such-program", "was not found"),
        ("cmd:sh 'a", "Check its quotes"),
        ("cmd:cat | sort", "without a shell"),
        ("cmd:KEY=abc cat", "variable assignment"),
        ("cmd:cat ${UNLOGIT_UNSET}", "UNLOGIT_UNSET is not set"),
        (f"cmd:{__file__}", "Name its interpreter"),
    ],
)
def test_invalid_commands_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        unlogit.recover(text, ROWS)


@pytest.mark.parametrize(
    "arguments",
    [
        "--password letmein",
        "--token=letmein",
        "-p letmein",
        "-pletmein",
        "admin letmein",
        "PASS=letmein",
        "--db postgres://admin:letmein@localhost/scores",
        "--dsn 'Uid=admin;Pwd=letmein'",
        "-H 'Authorization: Bearer letmein'",
        "--key ${SCORE_KEY}",
    ],
)
def test_credentials_reach_no_output(command, tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("SCORE_KEY", "letmein")
    ROWS.to_csv("rows.csv", index=False)
    bodies = ["sys.exit('denied: letmein')", "print('x' * 73, 'letmein\\n\\n\\n')\n" * 99]
    bodies += ["print('note,score')\nfor row in rows: print('letmein', score(row), sep=',')"] * arguments.startswith(
        "--p"
    )
    for body, expected_code in zip(bodies, (4, 4, 0), strict=False):
        target = shlex.quote(f"{write_program(tmp_path, body)} {arguments}")
        outcome = command(f"recover {target} --data rows.csv --out run")
        assert outcome.code == expected_code
        assert "letm" not in outcome.out + outcome.err + "".join(path.read_text() for path in Path("run").iterdir())


def test_name_keeps_public_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("SCORE_KEY", "letmein")
    text = write_program(tmp_path, "") + " --model champion --digits 2 --sep ';' --key '${SCORE_KEY}'"
    assert (Program(text).name, Program(text).source_path) == (text, tmp_path / "score.py")


def test_resume_allows_a_new_credential_but_no_other_change(tmp_path):
    target, options = write_program(tmp_path, PRINT_SCORES), {"out": tmp_path / "run", "resume": True}
    unlogit.recover(f"{target} --token first --segment retail", ROWS, out=tmp_path / "run")
    assert_recovers_model(f"{target} --token second --segment retail", **options)
    with pytest.raises(InputError, match="different argument"):
        unlogit.recover(f"{target} --token first --segment business", ROWS, **options)
    write_program(tmp_path, "for row in rows: print(score(row) / 2)")
    with pytest.raises(InputError, match=r"different file score\.py"):
        unlogit.recover(f"{target} --token first --segment retail", ROWS, **options)


def test_command_passes_batch_size_and_timeout(command, tmp_path):
    ROWS.to_csv("rows.csv", index=False)
    target = shlex.quote(write_program(tmp_path, "print(len(rows), file=open('sizes', 'a'))\n" + PRINT_SCORES))
    assert command(f"recover {target} --data rows.csv --batch-size 8").code == 0
    assert max(map(int, Path("sizes").read_text().split())) == 8
    outcome = command("recover 'cmd:sleep 60' --data rows.csv --timeout 0.1")
    assert outcome.code == 4 and "timeout of 0.1 s" in outcome.err
    assert command("recover 'cmd:sleep 60' --data rows.csv --timeout 0").code == 2
