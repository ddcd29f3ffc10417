"""Reading one header: directives, conditions and macros."""

import pytest

from tools.header_trees import (
    FLAGS,
    LEAK,
    gcc_dependencies,
    leaks,
    needs_gcc,
    reached,
    refusal,
    report,
    write,
)

# The text, and the line of its include of funcs/x.h, or None if that is not an include.
FORMS = {
    "crlf": ('//\r\n#include "funcs/x.h"\r\n', 2),
    "cr": ('//\r#include "funcs/x.h"\r', 2),
    "bom": ("\ufeff" + LEAK, 1),
    "latin-1": (b"// caf\xe9 \xff\xfe\x00\n" + LEAK.encode(), 2),
    "no final newline": (LEAK.strip(), 1),
    "no space": ("#include<funcs/x.h>\n", 1),
    "blanks": (' \t\f# \tinclude\t"funcs/x.h"\n', 1),
    "splices": ('int a\\\n;\n#inc\\\nlude "fun\\\r\ncs/x.h"\n', 3),
    "splice after blanks": ('#include \\ \n"funcs/x.h"\n', 1),
    "splice after a form feed": ('#inc\\\f\nlude "funcs/x.h"\n', 1),
    "NUL as a blank": ('\0 #\0include \0"funcs/x.h"\n', 1),
    "comments inside": ('/* a\n*/ # /* b */ include /* c\n */ "funcs/x.h" // d\n', 2),
    "digraph": ('%:include "funcs/x.h"\n', 1),
    "import": ('#import "funcs/x.h"\n', 1),
    "double slash": ("#include <funcs//x.h>\n", 1),
    "comment opener in a string": ('auto s = "\\"/*";\n' + LEAK + "// */\n", 2),
    "comment opener in a line comment": ("// /*\n" + LEAK + "// */\n", 2),
    "comment opener in a macro": ('#define S "/*"\n' + LEAK + "// */\n", 2),
    "quote as a character": ("char c = '\"'; /*\n" + LEAK + "*/\n", None),
    "digit separator": ("int n = 1'000; /*\n" + LEAK + "*/\n", None),
    "apostrophe in prose": ("#if 0\ndon't /*\n#endif\n" + LEAK, 4),
    "block comment": ("/*\n" + LEAK + "*/\n", None),
    "comment begun in a directive": ("#define A /*\n" + LEAK + "*/\n", None),
    "continued line comment": ("// note \\\n" + LEAK, None),
    "continued macro": ("#define A \\\n" + LEAK, None),
    "code before a comment": ("int a; /*\n*/ " + LEAK, None),
    "raw string": ('auto s = u8R"x(\n)"\n' + LEAK + ')x";\n', None),
    "after a raw string": ('auto s = R"(/*\n\\)";\n' + LEAK, 3),
    "name that ends in R": ('auto s = STR"(";\n' + LEAK, 2),
    "name that ends in $R": ('auto s = $R"(";\n' + LEAK, 2),
    "suffix R": ("auto s = 'a'R\"(\";\n" + LEAK, 2),
    "if 0": ("#if 0 // off\n#if 1\n#else\n" + LEAK + "#endif\n#endif\n", None),
    "else of if 0": ("#if 0\n#else\n" + LEAK + "#endif\n", 3),
    "elif 0": ("#if A\n#elif 0\n" + LEAK + "#endif\n", None),
}


@pytest.mark.parametrize(("text", "line"), FORMS.values(), ids=FORMS)
def test_an_include_is_found_on_its_line_however_it_is_written(tmp_path, text, line):
    violations = report(write(tmp_path, {"api/a.h": text}), *FLAGS)["violations"]
    assert [entry["chain"][0]["line"] for entry in violations] == ([line] if line else [])


@needs_gcc
@pytest.mark.parametrize(("text", "line"), FORMS.values(), ids=FORMS)
def test_gcc_agrees_on_which_forms_are_includes(tmp_path, text, line):
    write(tmp_path, {"api/a.h": text, "funcs/x.h": ""})
    assert ("funcs/x.h" in gcc_dependencies(tmp_path, "api/a.h", "-I.")) == (line is not None)


@pytest.mark.parametrize(
    ("lines", "condition"),
    [
        ("#ifdef A; LEAK; #endif", "defined(A)"),
        ("#ifndef A; LEAK; #endif", "!defined(A)"),
        ("#ifndef A; #else; LEAK; #endif", "defined(A)"),
        ("#if A > 1 /* why */; #else; LEAK; #endif", "!(A > 1)"),
        ("#if !A && B; #else; LEAK; #endif", "!(!A && B)"),
        ("#if A; #elif B || C; LEAK; #endif", "!A && (B || C)"),
        ("#if A; #elifdef B; #else; LEAK; #endif", "!A && !defined(B)"),
        ("#if A; #if B; #endif; #if C; LEAK; #endif; #endif", "A && C"),
        ("#if 0; #elif B; LEAK; #endif", "B"),
        ("#if 0; #else; LEAK; #endif", None),
        ("#if 1; #else; LEAK; #endif", "!1"),
        ("#if A; #endif; LEAK", None),
        ("#pragma once; #ifndef G; #define G; LEAK; #endif", None),
        ("#if !defined(G); #define G 1; #ifdef A; LEAK; #endif; #endif", "defined(A)"),
        ("#include <new>; #ifndef A_H_; #define A_H_; LEAK; #endif", None),
        ("#include <new>; #ifndef NOMINMAX; #define NOMINMAX; LEAK; #endif", "!defined(NOMINMAX)"),
    ],
)
def test_the_condition_is_that_of_the_branch_without_include_guards(tmp_path, lines, condition):
    write(tmp_path, {"api/a.h": lines.replace("; ", "\n").replace("LEAK", LEAK)})
    (violation,) = report(tmp_path, *FLAGS)["violations"]
    assert violation["chain"][0]["condition"] == condition


BAD = '#define M "funcs/x.h"\n'
GOOD = "#define M <vector>\n"
USE = "#include M\n"


@pytest.mark.parametrize(
    "files",
    [
        {"api/a.h": BAD + USE},
        {"api/a.h": "#define M N\n#define N <funcs/x.h>\n" + USE},
        {"api/a.h": '#include "c.h"\n' + USE, "c.h": BAD},
        {"api/a.h": BAD + '#include "t.h"\n', "t.h": USE},
        {"api/a.h": '#include "c.h"\n#include "t.h"\n', "c.h": BAD, "t.h": USE},
        {"api/a.h": f'#include "c.h"\n#ifndef M\n{GOOD}#endif\n{USE}', "c.h": BAD},
        {"api/a.h": '#include "c.h"\n#include N\n' + USE, "c.h": '#define N "d.h"', "d.h": BAD},
    ],
)
def test_a_macro_in_view_is_resolved(tmp_path, files):
    document = report(write(tmp_path, files), *FLAGS)
    assert reached(document["violations"]) == ["funcs/x.h"]
    assert document["unresolved"] == []


def test_each_value_of_a_macro_is_followed_under_its_condition(tmp_path):
    write(tmp_path, {"api/a.h": f"#ifdef GPU\n{BAD}#else\n{GOOD}#endif\n{USE}"})
    (violation,) = report(tmp_path, *FLAGS)["violations"]
    assert violation["chain"] == [{"file": "api/a.h", "line": 6, "condition": "defined(GPU)"}]


@pytest.mark.parametrize("own", [GOOD, f"#if A\n{GOOD}#elif B\n{GOOD}#else\n{GOOD}#endif\n"])
def test_a_redefined_macro_loses_its_earlier_values(tmp_path, own):
    write(tmp_path, {"api/a.h": f'#include "c.h"\n{BAD}#undef M\n{own}{USE}', "c.h": BAD})
    assert leaks(tmp_path, *FLAGS) == {}


@pytest.mark.parametrize(
    "text",
    [USE, USE + BAD, BAD + "#undef M\n" + USE, "#define M N\n#define N M\n" + USE, "#include F(x)"],
)
def test_a_macro_that_is_not_in_view_is_reported(tmp_path, text):
    document = report(write(tmp_path, {"api/a.h": text, "api/unrelated.h": BAD}), *FLAGS)
    assert [entry["header"] for entry in document["unresolved"]] == ["api/a.h"]
    assert document["violations"] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n#if 0\n" + LEAK, "api/a.h:2: this #if has no #endif"),
        ("#endif\n", "api/a.h:1: #endif has no #if"),
        ("\n/*\n" + LEAK, "api/a.h:2: this comment is never closed"),
        ('auto s = R"(\n' + LEAK, "api/a.h:1: this raw string is never closed"),
        ("#if A\n" * 1001, "nested more than 1000 deep"),
        (LEAK.encode("utf-16"), "UTF-16"),
    ],
    ids=["if", "endif", "comment", "raw string", "nesting", "utf-16"],
)
def test_a_header_that_could_hide_includes_is_refused(tmp_path, text, message):
    assert message in refusal(write(tmp_path, {"api/a.h": text}), *FLAGS)


@pytest.mark.parametrize("piece", ["x", " ", "/**/", "'", '\\"', "\\\n", "/ ", "#"])
@pytest.mark.parametrize("start", ["", "#define A ", '"'])
def test_a_huge_line_is_read(tmp_path, start, piece):
    write(tmp_path, {"api/a.h": f"{start}{piece * 100_000};\n{LEAK}"})
    assert leaks(tmp_path, *FLAGS) == {"api/a.h": "funcs/x.h"}
