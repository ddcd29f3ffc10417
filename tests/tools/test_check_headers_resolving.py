"""Finding files: globs, search order, links, and chains through many headers."""

import cProfile
import json
import os
import random
from pathlib import Path

import pytest

from tools.header_trees import (
    FLAGS,
    LEAK,
    Link,
    gcc_dependencies,
    leaks,
    needs_gcc,
    reached,
    refusal,
    report,
    write,
)

SEARCHED = ["first", "second", "api"]


def random_tree(rng):
    """Headers whose names clash between folders, so that the search order decides what is read."""
    names = [f"{sub}{stem}.h" for sub in ("", "sub/", "funcs/") for stem in "abcde"]
    paths = [f"api/{name}" for name in names]  # searched last, so that every name is found
    paths += [f"{folder}/{name}" for folder in SEARCHED[:2] for name in rng.sample(names, 6)]
    paths += [f"api/public{number}.h" for number in range(4)]
    files = {}
    for number, path in enumerate(paths):
        lines = []
        for _ in range(0 if "funcs/" in path else rng.randint(1, 3)):
            name = rng.choice(names[:10] * 3 + names[10:])
            relative = os.path.relpath(rng.choice(paths), Path(path).parent)
            forms = [
                f'#include "{name}"',
                f"#include <{name}>",
                f'#include "{relative}"',
                f"#undef M\n#define M <{name}>\n#include M",
                f'#if 0\n#include "funcs/a.h"\n#else\n# /**/ include \\\n<{name}>\n#endif',
                '/*\n#include "funcs/b.h"\n*/',
            ]
            lines.append(rng.choice(forms))
        text = "\n".join([f"#ifndef G{number}", f"#define G{number}", *lines, "#endif", ""])
        files[path] = text.replace("\n", rng.choice(["\n", "\r\n"]))
    return files


@needs_gcc
@pytest.mark.parametrize("seed", range(30))
def test_generated_trees_agree_with_gcc(tmp_path, seed):
    write(tmp_path, random_tree(random.Random(seed)))
    options = [f"-I{folder}" for folder in SEARCHED]
    leaking = set()
    for name in (f"public{number}.h" for number in range(4)):
        read = gcc_dependencies(tmp_path, name, *options)
        internal = {path for path in read if "funcs/" in path}
        document = report(tmp_path, "--public", f"api/{name}", *FLAGS[2:], *options)
        assert set(reached(document["internal_includes"])) == internal
        assert document["rules"][0]["files_read"] == len(read - internal)
        leaking |= {f"api/{name}"} if internal else set()
    assert set(leaks(tmp_path, "--public", "api/public*.h", *FLAGS[2:], *options)) == leaking


CORNERS = {
    "include_next": {
        "api/a.h": "#include <w.h>\n",
        "first/w.h": "#include_next <w.h>\n",
        "second/w.h": LEAK,
    },
    "include_next in a public header": {
        "api/a.h": "#include_next <b.h>\n",
        "first/b.h": "",
        "b.h": LEAK,
    },
    "a link to an internal file": {"api/a.h": '#include "b.h"\n', "b.h": Link("funcs/x.h")},
    "a link to an internal folder": {"api/a.h": '#include "d/x.h"\n', "d": Link("funcs")},
    "dots after a link": {
        "api/a.h": '#include "d/../x.h"\n',
        "api/x.h": "",
        "api/d": Link("../funcs/deep"),
        "funcs/deep/y.h": "",
    },
    "neighbours of a linked file": {
        "api/a.h": Link("../real/a.h"),
        "real/a.h": '#include "n.inc"\n',
        "real/n.inc": "",
        "api/n.inc": LEAK,
    },
    "a folder with a header's name": {"api/a.h": "#include <w>\n", "first/w/y.h": "", "w": LEAK},
}


@needs_gcc
@pytest.mark.parametrize("files", CORNERS.values(), ids=CORNERS)
def test_corners_of_the_search_agree_with_gcc(tmp_path, files):
    write(tmp_path, {"funcs/x.h": "", "first/keep": "", "second/keep": "", **files})
    options = [f"-I{folder}" for folder in SEARCHED]
    assert "funcs/x.h" in gcc_dependencies(tmp_path, "a.h", *options, "-I.")
    assert leaks(tmp_path, *FLAGS, *options) == {"api/a.h": "funcs/x.h"}


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("api/*.h", "api/a.h"),
        ("./api/?.h", "api/a.h"),
        ("api/*/*.h", "api/s/b.h"),
        ("api/**/*.h", "api/a.h api/s/b.h api/s/t/c.h"),
        ("api/**.h", "api/a.h api/s/b.h api/s/t/c.h"),
        ("**/[!a-b].h", "api/s/t/c.h"),
        ("api/**", "api/Core api/a.h api/s/b.h api/s/t/c.h"),
        ("api/s/", "api/s/b.h api/s/t/c.h"),
        ("api/*.cc", "api/a.cc"),
        (".venv/**/*.h", ".venv/v.h"),
    ],
)
def test_a_public_glob_selects_its_headers(tmp_path, glob, expected):
    names = "api/a.h api/s/b.h api/s/t/c.h api/Core api/a.cc api/README api/funcs/f.h .venv/v.h"
    write(tmp_path, dict.fromkeys(names.split(), "#include <funcs/x.h>"))
    assert list(leaks(tmp_path, "--public", glob, *FLAGS[2:])) == expected.split()


@pytest.mark.parametrize(
    ("glob", "matches"),
    [("src/*", False), ("src/**", True), ("src", True), ("**/deep", True), ("sr", False)],
)
def test_an_internal_glob_covers_a_folder_but_a_star_stops_at_a_slash(tmp_path, glob, matches):
    write(tmp_path, {"api/a.h": '#include "src/deep/x.h"', "src/deep/x.h": ""})
    assert bool(leaks(tmp_path, *FLAGS[:2], "--internal", glob)) == matches


def test_only_folders_that_a_glob_can_match_are_listed(tmp_path, monkeypatch):
    write(tmp_path, dict.fromkeys(["api/s/a.h", "api/funcs/x.h", "build/b.h", ".venv/c.h"], ""))
    listed = []
    scandir = os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
        report(tmp_path, "--public", "api/**/*.h", "--internal", "api/funcs")
    assert sorted(map(Path, listed)) == [tmp_path / x for x in ("", "api", "api/funcs", "api/s")]


def test_folders_linked_in_a_loop_are_read_once(tmp_path):
    text = '#include "here/a.h"\n#include "up/api/a.h"\n' + LEAK
    write(tmp_path, {"api/a.h": text, "api/here": Link("."), "api/up": Link(".."), "b.h": LEAK})
    assert list(leaks(tmp_path, "--public", "api/**", *FLAGS[2:])) == ["api/a.h"]


@pytest.mark.parametrize("name", ["api/b.h", "b.h"])
def test_a_fifo_or_a_link_to_itself_is_refused(tmp_path, name):
    write(tmp_path, {"api/a.h": '#include "b.h"\n', name: Link("b.h")})
    assert "symbolic links" in refusal(tmp_path, *FLAGS)
    (tmp_path / name).unlink()
    os.mkfifo(tmp_path / name)
    assert f"{name}: it is not a regular file" in refusal(tmp_path, *FLAGS)


def test_the_chain_is_the_shortest_and_cycles_end(tmp_path):
    files = {
        "api/a.h": '#include "long.h"\n#include "short.h"\n',
        "long.h": '#include "api/a.h"\n#include "short.h"\n',
        "short.h": '#include "long.h"\n' + LEAK,
    }
    (violation,) = report(write(tmp_path, files), *FLAGS)["violations"]
    steps = [(step["file"], step["line"]) for step in violation["chain"]]
    assert steps == [("api/a.h", 2), ("short.h", 2)]


def chain_of(folder, length):
    files = {f"{folder}/{index}.h": f'#include "{index + 1}.h"\n' for index in range(length)}
    return files | {f"{folder}/{length - 1}.h": LEAK}


def test_a_chain_5000_deep_is_reported_whole(tmp_path):
    write(tmp_path, {"api/a.h": '#include "d/0.h"\n', **chain_of("d", 4999)})
    (violation,) = report(tmp_path, *FLAGS)["violations"]
    assert len(violation["chain"]) == 5000


def test_many_long_chains_are_abridged_and_keep_their_ends(tmp_path):
    violations = report(write(tmp_path, chain_of("api", 1000)), *FLAGS)["violations"]
    assert len(violations) == 1000
    assert sum(len(entry["chain"]) for entry in violations) < 110_000
    for entry in violations:
        index = int(entry["header"].removeprefix("api/").removesuffix(".h"))
        assert len(entry["chain"]) + entry.get("omitted_steps", 0) == 1000 - index
        assert entry["chain"][-1]["file"] == "api/999.h"


@pytest.mark.parametrize(
    "command",
    [
        {"command": 'cc -I"../my inc" -c a.c'},
        {"command": "cc -Imissing @flags.rsp -c a.c"},
        {"command": "cc -DW='\"my inc/w.h\"' -c a.c"},
        {"arguments": ["cc", "-isystem", "../my inc", "a.c"]},
        {"arguments": ["cc", "-iquote../my inc", "a.c"]},
        {"arguments": ["cl.exe", "/I../my inc", "a.c"]},
    ],
)
def test_include_paths_and_macros_come_from_compile_commands(tmp_path, command):
    database = json.dumps([{"directory": str(tmp_path / "out"), **command}], indent=1)
    files = {
        "api/a.h": '#include "w.h"\n#include W\n',
        "my inc/w.h": LEAK,
        "out/flags.rsp": "-I '../my inc'\r\n",
        "out/compile_commands.json": "\ufeff" + database.replace("\n", "\r\n"),
    }
    assert leaks(write(tmp_path, files), *FLAGS) == {}
    assert leaks(tmp_path, *FLAGS, "--compile-commands", "out") == {"api/a.h": "funcs/x.h"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("{}", "expected a list"),
        ('[{"directory": "."}]', "command 1: expected"),
        ('[{"directory": ".", "command": "cc \'"}]', "No closing quotation"),
        ('[{"directory": ".", "command": "cc @loop"}]', "response files"),
    ],
    ids=["cut short", "nested", "object", "no command", "quote", "loop"],
)
def test_a_bad_compilation_database_is_refused(tmp_path, text, message):
    write(tmp_path, {"api/a.h": "", "db.json": text, "loop": "@loop"})
    assert message in refusal(tmp_path, *FLAGS, "--compile-commands", "db.json")


def test_a_macro_that_an_included_header_redefines_is_followed(tmp_path):
    files = {
        "api/a.h": '#define IMPL "inc/ok.h"\n#include "inc/over.h"\n#include IMPL\n',
        "inc/ok.h": "",
        "inc/over.h": '#undef IMPL\n#define IMPL "funcs/x.h"\n',
    }
    assert leaks(write(tmp_path, files), *FLAGS) == {"api/a.h": "funcs/x.h"}


def test_a_compilation_database_from_another_machine_is_refused(tmp_path):
    command = {"directory": "/elsewhere/build", "command": "cc -I../include -c a.c"}
    write(tmp_path, {"api/a.h": "#include <cfg.h>\n", "db.json": json.dumps([command])})
    assert "another machine" in refusal(tmp_path, *FLAGS, "--compile-commands", "db.json")


def calls_made(root, size):
    """Function calls, those into the file system included, with an -I for each 4 headers."""
    files = {"funcs/x.h": ""}
    for index in range(size):
        names = [f"lib/{index}.h", f"absent/{index}.h", f"../shared/{index}.h", "vector"]
        files[f"api/{index}.h"] = "".join(f"#include <{name}>\n" for name in names)
        files[f"modules/{index // 4}/lib/{index}.h"] = LEAK
        files[f"modules/shared/{index}.h"] = ""
    search = [f"-Imodules/{number}" for number in range(size // 4)]
    write(root, files)
    with cProfile.Profile() as profile:
        assert len(leaks(root, *FLAGS, *search)) == size
    return sum(entry.callcount for entry in profile.getstats())


def test_the_work_is_linear_in_headers_and_include_folders(tmp_path):
    assert calls_made(tmp_path / "large", 160) < 4.2 * calls_made(tmp_path / "small", 40)
