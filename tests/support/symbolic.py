"""Looks inside compiled functions, for the tests of symbolic dimensions."""

import functools

import ferrule as fr


def counted(function, **options):
    """The function compiled, and a list that grows each time it is traced."""
    traces = []

    @functools.wraps(function)
    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return fr.compile(traced, **options), traces


def steps(compiled, *args):
    """The plan for these arguments: each launch and engine node, with its layouts and offsets."""
    return str(compiled._planner.plan(args, {})[0].launches).splitlines()
