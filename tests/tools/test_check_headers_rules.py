"""What counts as a finding, how rules are configured, and the baseline."""

import json
from pathlib import Path

import pytest

from tools.header_trees import FLAGS, LEAK, leaks, needs_gcc, reached, refusal, report, run, write

RULE = '[[tool.check-headers.rules]]\nname = "API"\npublic = ["api/*.h"]\n'


@pytest.mark.parametrize("hops", [[], ["one.h", "two.h", "three.h"]])
def test_a_kernel_header_that_reaches_funcs_fails_and_prints_the_chain(tmp_path, hops):
    names = ["api/sum_kernel.h", *hops, "funcs/x.h"]
    files = {name: f'\n#include "{names[index + 1]}"\n' for index, name in enumerate(names[:-1])}
    result = run(write(tmp_path, {**files, "funcs/x.h": ""}), *FLAGS)
    assert result.code == 1
    assert ":2\n    -> ".join(names) in result.out
    assert "fix: move this include into the source file" in result.out


def test_a_rule_over_source_files_does_not_speak_of_public_headers(tmp_path):
    sources = {f"api/{number}.cpp": '#include "a.h"\n' for number in range(25)}
    tree = write(tmp_path, {**sources, "api/a.h": f'{LEAK}#include "absent.h"\n'})
    result = run(tree, *FLAGS, "--public", "api/*.cpp")
    assert result.out.count("fix: remove this include") == 2
    assert "and from 6 more files" in result.out
    assert "26 of 26 files leaking" in result.out
    assert "public header" not in result.out


def test_an_include_under_a_false_condition_is_reported_with_it(tmp_path):
    result = run(write(tmp_path, {"api/a.h": f"#ifdef __NVCC__\n{LEAK}#endif\n"}), *FLAGS)
    assert result.code == 1
    assert "api/a.h:2  (if defined(__NVCC__))" in result.out


@pytest.mark.parametrize(
    ("operand", "flags", "unshipped"),
    [
        ('"version.pb.h"', "", "version.pb.h"),
        ('"build/made.h"', "", "build/made.h"),
        ("<build/not_made.h>", "", "build/not_made.h"),
        ("<made.h>", "-I build", "build/made.h"),
        ('"../../outside.h"', "", "../outside.h"),
        ("<outside.h>", "-I ..", None),
        ("<outside.h>", "-I .. --allow @std", "../outside.h"),
        ("<vector>", "", None),
        ('"math.h"', "", None),
        ("<Eigen/Core>", "", None),
        ("<Eigen/Core>", "--allow @std", "Eigen/Core"),
        ("<Eigen/Core>", "--allow Eigen/**", None),
        ("<cstdio>", "--allow @std", None),
        ("<stdio.h>", "--allow stdint.h", "stdio.h"),
        ('"lib/helper.h"', "", None),
        ('"lib/helper.h"', "--allow @std", "lib/helper.h"),
        ('"lib/helper.h"', "--allow @std --shipped lib", None),
        ('"lib/helper.h"', "--shipped other", "lib/helper.h"),
        ('"vendor/v.h"', "--allow vendor", None),
        ('"b.h"', "--allow @std", None),
    ],
)
def test_an_include_that_users_will_lack_is_reported(tmp_path, operand, flags, unshipped):
    files = dict.fromkeys(["api/b.h", "build/made.h", "lib/helper.h"], "")
    files |= dict.fromkeys(["vendor/v.h", "../outside.h"], '#include "theirs.h"\n#include THEIRS')
    root = write(tmp_path / "project", {"api/a.h": f"#include {operand}\n", **files})
    document = report(root, *FLAGS, *flags.split())
    assert reached(document["unshipped"]) == ([unshipped] if unshipped else [])
    assert document["violations"] == document["unresolved"] == []


def test_a_missing_file_is_fine_only_where_has_include_found_it(tmp_path):
    text = '#if __has_include("o.h")\n#include "o.h"\n#else\n#include "o.h"\n#endif\n'
    (entry,) = report(write(tmp_path, {"api/a.h": text}), *FLAGS)["unshipped"]
    assert entry["chain"][0]["line"] == 4


@pytest.mark.parametrize(
    ("operand", "expected"),
    [
        ("<src/gone.h>", ["src/gone.h"]),
        ('"../src/gone.h"', ["src/gone.h"]),
        ('"src\\gone.h"', ["src/gone.h"]),
        ("<vector>", []),
        ("<sys/types.h>", []),
    ],
)
def test_an_absent_file_is_internal_if_its_name_says_so(tmp_path, operand, expected):
    write(tmp_path, {"api/a.h": f"#include {operand}", "src/other.h": ""})
    document = report(tmp_path, *FLAGS[:2], "--internal", "src/**", "-I", "src")
    assert reached(document["violations"]) == expected


def test_another_projects_folders_do_not_match_internal_globs(tmp_path):
    write(tmp_path, {"project/api/a.h": "#include <lib.h>", "sdk/lib.h": LEAK, "sdk/funcs/x.h": ""})
    assert leaks(tmp_path / "project", *FLAGS, "-I", "../sdk") == {}


@needs_gcc
@pytest.mark.parametrize("compiler", ["gcc -std=c99 -pedantic -Werror", "g++"])
def test_a_header_that_does_not_compile_alone_is_reported(tmp_path, compiler):
    files = {
        "api/bad.h": "uint8_t f(void);\n",
        "api/good.h": "#pragma once\n#include <stdint.h>\n#include <api/bad.h>\n",
        "api/macros.h": "#define A 1\n",
    }
    document = report(write(tmp_path, files), *FLAGS, "--compiler", compiler)
    (failure,) = document["compile_failures"]
    assert failure["header"] == "api/bad.h"
    assert "uint8_t" in failure["output"]


def test_each_rule_in_pyproject_is_checked_under_its_name(tmp_path):
    strict = RULE.replace("API", "Strict") + "allow = []\n"
    config = "\ufeff" + (RULE + 'internal = ["funcs"]\n' + strict).replace("\n", "\r\n")
    document = report(write(tmp_path, {"pyproject.toml": config, "api/a.h": LEAK}))
    assert [entry["rule"] for entry in document["violations"]] == ["API"]
    assert [entry["rule"] for entry in document["unshipped"]] == ["Strict"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[project]", "has no [[tool.check-headers.rules]]"),
        ("[tool", "not valid TOML"),
        (RULE + "internals = []", "rule 1: unknown key 'internals'"),
        (RULE + 'internal = "core/**"', "'internal' must be a list of strings"),
        (RULE + "compiler = 1", "'compiler' must be a string"),
        ("[tool.check-headers]\nbase = 1\n" + RULE, "unknown key 'base'"),
        ("[tool.check-headers.rules]", "'rules' must be a list of tables"),
        ('[[tool.check-headers.rules]]\nname = "A"', "'public' is required"),
        (RULE + RULE, "two rules are named 'API'"),
    ],
)
def test_a_bad_configuration_is_refused(tmp_path, config, message):
    assert message in refusal(write(tmp_path, {"r.toml": config, "api/a.h": ""}), "--config=r.toml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "there are no rules"),
        ("--bogus", "unrecognized arguments"),
        ("--internal x", "need --public"),
        ("--public api/*.h --public apj/*.h", "'apj/*.h' matches no header"),
        ("--public api/*.h --internal api/**", "never public"),
        ("--public api/*.h --internal *.{h,hpp}", "is not a glob"),
        ("--public api/*.h --internal [z-a]", "is not a glob"),
        ("--public api/*.h -I nowhere", "'nowhere' does not exist"),
        ("--public api/*.h --root nowhere", "is not a folder"),
        ("--public api/*.h --compiler ./nowhere", "cannot run the compiler"),
        ("--public api/*.h --compiler false", "fails even without a header"),
        ("--public api/*.h --update-baseline", "needs --baseline"),
        ("--public api/*.h --baseline b.json", "--update-baseline creates it"),
    ],
)
def test_wrong_usage_is_refused(tmp_path, flags, message):
    assert message in refusal(write(tmp_path, {"api/a.h": ""}), *flags.split())


@pytest.fixture
def baselined(tmp_path):
    config = f'[tool.check-headers]\nbaseline = "b.json"\n{RULE}internal = ["funcs"]\n'
    files = {"pyproject.toml": config, "api/old.h": LEAK + '#include "gone.h"\n', "api/new.h": ""}
    assert run(write(tmp_path, files), "--update-baseline").code == 0
    return tmp_path


def test_a_baseline_excuses_old_findings_wherever_their_lines_move(baselined):
    saved = "\ufeff" + (baselined / "b.json").read_text().replace("\n", "\r\n")
    write(baselined, {"api/old.h": '\n#include "gone.h"\n' + LEAK, "b.json": saved})
    assert run(baselined).code == 0


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"api/new.h": '#include "old.h"'}, {"api/new.h": "funcs/x.h"}),
        (
            {"api/old.h": LEAK + '#include "gone.h"\n#include "funcs/y.h"'},
            {"api/old.h": "funcs/y.h"},
        ),
    ],
)
def test_a_new_leak_fails_and_cannot_enter_the_baseline(baselined, files, expected):
    before = (baselined / "b.json").read_text()
    assert leaks(write(baselined, files)) == expected
    assert run(baselined, "--update-baseline").code == 1
    assert (baselined / "b.json").read_text() == before


def test_a_stale_entry_fails_until_the_baseline_shrinks(baselined):
    write(baselined, {"api/old.h": LEAK})
    assert [entry["target"] for entry in report(baselined)["stale_baseline"]] == ["gone.h"]
    assert "stale baseline entry" in run(baselined).out
    assert run(baselined, "--update-baseline").code == 0
    assert "gone.h" not in (baselined / "b.json").read_text()
    assert run(baselined).code == 0


@needs_gcc
def test_compile_failures_are_not_stale_when_no_compiler_ran(tmp_path):
    flags = [*FLAGS, "--baseline", "b.json"]
    run(write(tmp_path, {"api/a.h": "nonsense"}), *flags, "--compiler=gcc", "--update-baseline")
    assert run(tmp_path, *flags, "--update-baseline").code == 0
    assert report(tmp_path, *flags, "--compiler=gcc")["baselined"] == 1


@needs_gcc
def test_a_version_1_baseline_with_each_kind_of_entry_still_opens(tmp_path):
    saved = Path(__file__).with_name("baseline_version1.json").read_text()
    write(tmp_path, {"api/a.h": f'{LEAK}#include "gone.h"\n#include UNKNOWN\n', "b.json": saved})
    assert report(tmp_path, *FLAGS, "--baseline", "b.json", "--compiler=gcc")["baselined"] == 5
    assert run(tmp_path, *FLAGS, "--baseline", "b.json", "--compiler=gcc").code == 0


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"version": 2, "entries": []}, "format version 2, but this checker reads only version 1"),
        ([], "has no 'version'"),
        ({"version": 1}, "'entries' must be a list"),
        ({"version": 1, "entries": [{"rule": "API"}]}, "entry 1 must have"),
        ({"version": 1, "entries": [{"rule": "", "kind": "k", "file": ""}]}, "unknown kind 'k'"),
    ],
)
def test_a_bad_baseline_is_refused(baselined, document, message):
    assert message in refusal(write(baselined, {"b.json": json.dumps(document)}))


@pytest.mark.parametrize("star", ["*", "**"])
def test_a_glob_of_many_stars_takes_no_time(tmp_path, star):
    name = "a" * 100
    write(tmp_path, {"api/a.h": f'#include "{name}"', "api/b.h": f'#include "{name}b"'})
    write(tmp_path, {name: "", f"{name}b": ""})
    assert leaks(tmp_path, *FLAGS[:3], f"{star}a" * 30 + "b") == {"api/b.h": f"{name}b"}


def test_a_range_in_a_glob_never_matches_a_slash(tmp_path):
    write(tmp_path, {"api/a.h": LEAK, "funcs/x.h": ""})
    assert leaks(tmp_path, *FLAGS[:3], "funcs[+-9]x.h") == {}
