"""Find the ways in which a rule can pass without having checked what its author meant."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from .findings import BlindSpot, Kind, WarningKind
from .globs import GlobSet, has_wildcard, is_outside
from .graph import Graph
from .policy import Policy
from .rules import Rule
from .suggestions import did_you_mean, matches_a_file, split_list, suggest
from .tree import Tree

_FIX_UNMATCHED = (
    "globs start at the root, and case counts; if this one guards against a header that is not "
    "in the project, move it to 'forbid'"
)


def find_blind_spots(rule: Rule, tree: Tree, policy: Policy, graph: Graph) -> list[BlindSpot]:
    return [
        *_unmatched_globs(rule, tree, graph),
        *_mistyped_forbid_globs(rule),
        *_shallow_globs(rule, tree, policy, graph),
        *_linked_public_headers(policy),
        *_includes_off_the_search_path(tree, policy, graph),
    ]


def _unmatched_globs(rule: Rule, tree: Tree, graph: Graph) -> Iterator[BlindSpot]:
    included = {offence.target for _, offence in graph.offences if offence.kind is Kind.INTERNAL}
    for glob in dict.fromkeys(rule.internal):
        spellings = GlobSet(tree.spellings(glob))
        if any(map(spellings.matches, included)):
            continue
        # The system may well have a `/lib` or a `/src` too, but the project's is the one meant.
        is_elsewhere = glob.startswith("/") and all(map(is_outside, spellings.globs))
        is_misplaced = is_elsewhere and matches_a_file(glob.lstrip("/") or ".", tree)
        if not is_misplaced and matches_a_file(glob, tree):
            continue
        meant, where = suggest(glob, tree), " of the project" if is_misplaced else ""
        yield BlindSpot(
            WarningKind.UNMATCHED_GLOB,
            f"the internal glob '{glob}' matches no file{where} and no include",
            did_you_mean(meant) if meant else _FIX_UNMATCHED,
            glob=glob,
            suggestions=meant,
        )


def _mistyped_forbid_globs(rule: Rule) -> Iterator[BlindSpot]:
    """These match nothing in a clean tree, so only their form can be checked."""
    for glob in rule.forbid:
        meant = [part.lstrip("/") for part in split_list(glob.replace("<", "").replace(">", ""))]
        if meant != [glob]:
            yield BlindSpot(
                WarningKind.UNMATCHED_GLOB,
                f"the forbidden glob '{glob}' does not look like the name in an include",
                did_you_mean(meant) if meant else "remove it",
                glob=glob,
                suggestions=meant,
            )


def _shallow_globs(rule: Rule, tree: Tree, policy: Policy, graph: Graph) -> Iterator[BlindSpot]:
    """`src/*` matches the folder `src/deep`, and in a .gitignore would cover its files too."""
    for glob in rule.internal:
        if not has_wildcard(posixpath.basename(glob)) or glob.endswith("**"):
            continue
        deeper = GlobSet(tree.spellings(f"{glob}/**"))
        for location in (header.location for header in graph.headers):
            if location.path not in policy.public and deeper.matches(location.name):
                meant = [f"{glob}*"]
                yield BlindSpot(
                    WarningKind.SHALLOW_GLOB,
                    f"the internal glob '{glob}' matches a folder of {location.name}, which is "
                    "included, but not that file, because * stops at /",
                    did_you_mean(meant),
                    glob=glob,
                    suggestions=meant,
                )
                break


def _linked_public_headers(policy: Policy) -> Iterator[BlindSpot]:
    for location in policy.links_to_internal.values():
        yield BlindSpot(
            WarningKind.LINK_TO_INTERNAL,
            f"this public header is the internal file {location.real_name} through a symbolic "
            "link, so it is not checked",
            "remove the link, or make the internal globs match it too",
            file=location.name,
        )


def _includes_off_the_search_path(tree: Tree, policy: Policy, graph: Graph) -> Iterator[BlindSpot]:
    """Includes that were taken for a third party's, although the project has such a file."""
    if not graph.external:
        return
    by_ending: dict[str, list[str]] = defaultdict(list)
    bases = {posixpath.basename(name) for name in graph.external}
    for path in tree.search(policy.internal):
        if posixpath.basename(path) in bases:
            segments = path.split("/")
            for start in range(len(segments)):
                by_ending["/".join(segments[start:])].append(path)

    for name, step in sorted(graph.external.items()):
        above = (str(folder / name) for folder in PurePosixPath(step.file).parents)
        unchecked = (path for path in above if tree.is_file(path) and not policy.is_public(path))
        if twin := next(iter(by_ending[name]), None) or next(unchecked, None):
            folder = twin.removesuffix(name).rstrip("/") or "."
            yield BlindSpot(
                WarningKind.OFF_SEARCH_PATH,
                f"{name} is taken for a third party's header, but the project has {twin}",
                f"if that is the file, put '{folder}' first in 'include-dirs' or -I; "
                "if it is not, add the name to 'allow'",
                file=step.file,
                line=step.line,
            )
