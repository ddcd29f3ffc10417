"""A tree that leaks never passes in silence, however its rule is spelled."""

import json
import random

import pytest

from tools.header_trees import Link, checker, leaks, refusal, report, run, write

PUBLIC = ("--public", "api/*.h")
TREE = {
    "api/a.h": '#include "src/deep/x.h"\n',
    "src/deep/x.h": "",
    "lib/y.h": "",
    "my files/z.h": "",
}
CLEAN = {**TREE, "api/a.h": ""}
RULE = '[[tool.check-headers.rules]]\nname = "API"\npublic = ["api/*.h"]\n'


def warnings(root, *arguments):
    return [(each["kind"], each["fix"]) for each in report(root, *arguments)["warnings"]]


@pytest.fixture
def linked(tmp_path):
    links = {"link": Link("real[1]"), "to_src": Link("real[1]/src"), "to_api": Link("real[1]/api")}
    write(tmp_path, links)
    inside = {"alias": Link("src"), "down": Link("src/deep"), "file.h": Link("src/deep/x.h")}
    write(tmp_path / "real[1]", {**TREE, **inside})
    return tmp_path


@pytest.mark.parametrize("root", ["link", "real[1]"])
@pytest.mark.parametrize(
    "glob",
    [
        "TOP/link/src/**",
        "TOP/link/src/",
        "TOP/link/src",
        "TOP/link/**/deep/*.h",
        "TOP/real[1]/src/**",
        "TOP//link/./src/../src/**",
        "TOP/to_src/**",
        "TOP/to_src",
        "TOP/l*/src/**",
        "TOP/**/src/**",
        "/**/src/**",
        "../link/src/**",
        "../real[1]/src/**",
        "../*/src/**",
        "../**/deep",
        "alias/**",
        "alias/deep/x.h",
        "al*/deep/**",
        "down/../deep/*.h",
        "file.h",
    ],
)
def test_every_spelling_of_the_internal_folder_finds_the_leak(linked, root, glob):
    document = report(linked / root, *PUBLIC, "--internal", glob.replace("TOP", str(linked)))
    assert [entry["reaches"] for entry in document["violations"]] == ["src/deep/x.h"]
    assert document["warnings"] == []


@pytest.mark.parametrize("glob", ["link/api/*.h", "to_api/**"])
def test_a_public_header_has_one_name_however_it_is_reached(linked, glob):
    found = leaks(linked / "link", "--public", f"{linked}/{glob}", "--internal", "src")
    assert found == {"api/a.h": "src/deep/x.h"}


def test_an_internal_folder_may_be_a_link_out_of_the_root(tmp_path):
    files = {"p/api/a.h": "#include <x.h>", "p/src": Link("../store"), "store/x.h": ""}
    flags = [*PUBLIC, "--internal", "src/**", "-I", "../store"]
    assert leaks(write(tmp_path, files) / "p", *flags) == {"api/a.h": "../store/x.h"}


def test_a_glob_for_all_that_is_outside_leaves_the_root_alone(tmp_path):
    write(tmp_path, {"p/api/a.h": "", "p/api/b.h": "#include <x.h>", "sdk/x.h": ""})
    flags = [*PUBLIC, "--internal", "../**", "-I", "../sdk"]
    assert leaks(tmp_path / "p", *flags) == {"api/b.h": "../sdk/x.h"}


def test_a_public_folder_is_found_under_the_name_of_its_link(tmp_path):
    files = {"one/pub/a.h": "", "two/pub": Link("../real"), "real/b.h": '#include "src/x.h"'}
    flags = ["--public", "**/pub/*.h", "--internal", "src"]
    assert leaks(write(tmp_path, files), *flags) == {"two/pub/b.h": "src/x.h"}


@pytest.mark.parametrize(
    ("glob", "meant"),
    [
        ("/src/**", ["src/**"]),
        ("/lib/**", ["lib/**"]),
        ("//src/...", ["src/**"]),
        ("src/**,lib/**", ["src/**", "lib/**"]),
        ("src/**, /lib/**", ["src/**", "lib/**"]),
        ("src/**;lib/**", ["src/**", "lib/**"]),
        ("src:lib", ["src", "lib"]),
        ("src/** lib/**", ["src/**", "lib/**"]),
        ("src/**\nlib/**", ["src/**", "lib/**"]),
        ('["src/**", "lib/**"]', ["src/**", "lib/**"]),
        ("Src/**", ["src/**"]),
        ("/SRC/Deep/*.H", ["src/deep/*.h"]),
        ("scr/**", ["src/**"]),
        ("src/** ", ["src/**"]),
        (" src/**", ["src/**"]),
        ("src/**\r", ["src/**"]),
        ("src/**\xa0", ["src/**"]),
        ("\ufeffsrc/**", ["src/**"]),
        ("my files/** ", ["my files/**"]),
        ("'src/**'", ["src/**"]),
        ("\u201csrc/**\u201d", ["src/**"]),
        ("$PWD/src/**", ["src/**"]),
        ("~/project/src/**", ["src/**"]),
        ("project/src/**", ["src/**"]),
        ("C:/project/src/**", ["src/**"]),
        ("^src/.*$", ["src/**"]),
        ("src/*.h", ["src/**/*.h"]),
        ("deep/**", ["**/deep/**"]),
        ("x.h", ["**/x.h"]),
        ("nothing_like_it/**", []),
    ],
)
def test_an_internal_glob_that_matches_nothing_is_named_with_its_meaning(tmp_path, glob, meant):
    (warning,) = report(write(tmp_path, TREE), *PUBLIC, "--internal", glob)["warnings"]
    assert (warning["glob"], warning["suggestions"]) == (glob, meant)


@pytest.mark.parametrize(
    ("flags", "meant"),
    [
        (["--internal", "src\\**"], "'src/**'?"),
        (["--internal", ".\\src\\deep\\*.h"], "'./src/deep/*.h'?"),
        (["--internal", "{src,lib}/**"], "'src/**' and 'lib/**', as separate globs?"),
        (["--internal", "${ROOT}/src/**"], "'src/**'?"),
        (["--public", "/Api/*.h"], "'api/*.h'?"),
    ],
)
def test_a_glob_that_is_refused_is_given_its_meaning_too(tmp_path, flags, meant):
    assert f"did you mean {meant}" in refusal(write(tmp_path, TREE), *PUBLIC, *flags)


@pytest.mark.parametrize("style", ["text", "json", "github"])
@pytest.mark.parametrize(
    ("key", "flags", "code"), [("false", [], 0), ("false", ["--strict"], 1), ("true", [], 1)]
)
def test_every_format_warns_and_strict_fails(tmp_path, style, key, flags, code):
    config = f'[tool.check-headers]\nstrict = {key}\n{RULE}internal = ["Src/**"]\n'
    result = run(write(tmp_path, {**TREE, "pyproject.toml": config}), "--format", style, *flags)
    severity = "error" if code else "warning"
    label = {"text": f"toml: {severity}: ", "json": f'"{severity}"', "github": f"::{severity} "}
    assert result.code == code
    assert label[style] in result.out
    assert "'Src/**' matches no file and no include" in result.out
    assert "did you mean 'src/**'?" in result.out


@pytest.mark.parametrize("glob", ["src", "src/", "**/deep/**", "lib/*", "*/y.h", "gen/**"])
def test_a_glob_that_matches_a_file_or_an_include_gets_no_warning(tmp_path, glob):
    write(tmp_path, {**CLEAN, "api/b.h": "#include <gen/absent.h>"})
    assert warnings(tmp_path, *PUBLIC, "--internal", glob) == []


def test_a_baseline_does_not_excuse_a_warning(tmp_path):
    flags = [*PUBLIC, "--internal", "/src/**", "--strict", "--baseline", "b.json"]
    assert run(write(tmp_path, TREE), *flags, "--update-baseline").code == 1
    assert run(tmp_path, *flags).code == 1


@pytest.mark.parametrize("operand", ["<Python.h>", "<python3/Python.h>", '"../Python.h"'])
@pytest.mark.parametrize("search", [[], ["-I", "../sdk", "-I", "../sdk/python3"]])
def test_a_forbidden_include_need_not_exist_and_counts_anywhere(tmp_path, operand, search):
    write(tmp_path, {"p/api/a.h": "", "sdk/python3/Python.h": ""})
    flags = [*PUBLIC, "--forbid", "**/Python.h", "--strict", *search]
    assert run(tmp_path / "p", *flags).code == 0
    write(tmp_path, {"p/api/a.h": f"#include {operand}"})
    assert list(leaks(tmp_path / "p", *flags)) == ["api/a.h"]


@pytest.mark.parametrize("glob", ["<Python.h>", "Python.h ", "/Python.h", "Python.h,"])
def test_a_mistyped_forbidden_glob_gets_a_warning(tmp_path, glob):
    found = warnings(write(tmp_path, CLEAN), *PUBLIC, "--forbid", glob)
    assert found == [("unmatched-glob", "did you mean 'Python.h'?")]


def test_a_star_that_stops_short_of_an_included_file_gets_a_warning(tmp_path):
    flags = [*PUBLIC, "--internal", "src/*"]
    assert warnings(write(tmp_path, {**CLEAN, "src/top.h": ""}), *flags) == []
    assert warnings(write(tmp_path, TREE), *flags) == [("shallow-glob", "did you mean 'src/**'?")]


def test_a_public_header_that_is_a_link_to_an_internal_file_gets_a_warning(tmp_path):
    write(tmp_path, {**CLEAN, "api/b.h": Link("../src/deep/x.h")})
    (warning,) = report(tmp_path, *PUBLIC, "--internal", "src")["warnings"]
    assert (warning["kind"], warning["file"]) == ("link-to-internal", "api/b.h")


@pytest.mark.parametrize(
    ("name", "search", "folder"),
    [
        ("deep/x.h", [], "src"),
        ("deep/x.h", ["-I", "../other_checkout/src"], "src"),
        ("impl/between.h", [], "api"),
    ],
)
def test_a_leak_that_a_missing_include_folder_hides_gets_a_warning(tmp_path, name, search, folder):
    write(tmp_path / "other_checkout", TREE)
    files = {**TREE, "api/a.h": f"#include <{name}>", "api/impl/between.h": TREE["api/a.h"]}
    root, flags = write(tmp_path / "p", files), [*PUBLIC, "--internal", "src"]
    ((kind, fix),) = warnings(root, *flags, *search)
    assert kind == "off-search-path"
    assert f"put '{folder}' first" in fix
    assert leaks(root, *flags, "-I", folder, *search) == {"api/a.h": "src/deep/x.h"}
    assert warnings(root, *flags, *search, "--allow", name) == []


def test_a_third_party_or_public_header_that_is_not_found_gets_no_warning(tmp_path):
    text = "#include <string.h>\n#include <zlib.h>\n#include <other/x.h>\n#include <b.h>\n"
    write(tmp_path, {**TREE, "api/a.h": text, "api/b.h": "", "src/string.h": ""})
    assert warnings(tmp_path, *PUBLIC, "--internal", "src") == []


@pytest.mark.parametrize(
    "table", ["tool.check_headers", "tool.check-header", "tools.check-headers", "check-headers"]
)
def test_rules_under_a_misspelled_table_get_a_warning(tmp_path, table):
    config = "[tool.check-manifest]\n" + RULE + RULE.replace("tool.check-headers", table)
    (warning,) = report(write(tmp_path, {**TREE, "pyproject.toml": config}), "--strict")["warnings"]
    assert warning["message"] == f"the table [{table}] is not read"


def layered(root, layers, files):
    rule = 'name = "L"\npublic = ["src/**/*.h"]\ninclude-dirs = ["src"]\n'
    config = f"[[tool.check-headers.rules]]\n{rule}layers = {json.dumps(layers)}\n"
    return write(root, {"pyproject.toml": config, **files})


@pytest.mark.parametrize("includer", "abc")
@pytest.mark.parametrize("included", "abc")
def test_a_layer_reaches_only_itself_and_those_before_it(tmp_path, includer, included):
    files = {f"src/{layer}/x.h": "" for layer in "abc"}
    files[f"src/{includer}/user.h"] = f'#include "{included}/x.h"'
    expected = {f"src/{includer}/user.h": f"src/{included}/x.h"} if included > includer else {}
    assert leaks(layered(tmp_path, ["src/a", "src/b", "src/c"], files)) == expected


def test_a_file_outside_the_layers_is_no_way_around_them(tmp_path):
    files = {"src/a/x.h": '#include "glue.h"', "glue.h": '#include "b/x.h"', "src/b/x.h": ""}
    assert leaks(layered(tmp_path, ["src/a", "src/b"], files)) == {"src/a/x.h": "src/b/x.h"}


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["src/a"], "src/b/x.h is in no layer of 'L'"),
        (["src/a", "src/B"], "the layer 'src/B' of 'L' has no public file"),
        (["src", "src/b"], "the layer 'src/b' of 'L' has no public file"),
    ],
)
def test_layers_must_divide_all_the_public_files(tmp_path, layers, message):
    assert message in refusal(layered(tmp_path, layers, {"src/a/x.h": "", "src/b/x.h": ""}))


def test_the_rest_of_a_glob_matches_below_a_folder_as_the_whole_does():
    rng, globs = random.Random(0), checker.globs
    for _ in range(2000):
        glob = "/".join(rng.choices(["a", "b", "*", "**", "a**", "**b", "?b"], k=rng.randint(1, 4)))
        folder, name = ("/".join(rng.choices(["a", "b", "ab"], k=rng.randint(1, 3))) for _ in "12")
        below = globs.GlobSet(globs.remainders(glob, folder))
        assert below.matches(name) == globs.GlobSet([glob]).matches(f"{folder}/{name}"), glob
