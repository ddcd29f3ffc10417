"""The partitioner against a plain search of the same graphs."""

import itertools
import random

import pytest

import ferrule as fr
from ferrule._graph.ir import Node, Value
from ferrule._graph.partition import Subgraph, partition


def random_nodes(choose, count):
    like = fr.empty(1)
    values, nodes = [Value(like)], []
    for _ in range(count):
        reach = choose.choice([2, 5, count])
        inputs = [choose.choice(values[-reach:]).whole for _ in range(choose.randint(1, 2))]
        nodes.append(
            Node(choose.choice(["claimed", "claimed", "other"]), inputs, {}, [Value(like)])
        )
        values += nodes[-1].outputs
    return [*nodes, Node("return", [values[-1].whole], {}, [])]


def reaches(edges, start, end):
    seen, pending = set(), list(edges[start] - {end})
    while pending:
        seen.add(step := pending.pop())
        pending += edges[step] - seen
    return end in seen


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_subgraphs_run_in_order_and_no_two_neighbours_could_be_one(first):
    for seed in range(first, first + 100):
        nodes = random_nodes(random.Random(seed), 30)
        steps = partition(nodes, lambda node: node.op == "claimed")
        members = [step.nodes if isinstance(step, Subgraph) else [step] for step in steps]
        order = list(itertools.chain(*members))
        assert sorted(order, key=nodes.index) == nodes
        step_of = {node: index for index, group in enumerate(members) for node in group}
        edges = {index: set() for index in range(len(steps))}
        for node in nodes:
            assert isinstance(steps[step_of[node]], Subgraph) == (node.op == "claimed")
            for source in (value.producer for value in node.reads if value.producer):
                assert order.index(source) < order.index(node)
                edges[step_of[source]] |= {step_of[node]} - {step_of[source]}
        for source, targets in edges.items():
            for target in targets:
                if isinstance(steps[source], Subgraph) and isinstance(steps[target], Subgraph):
                    assert reaches(edges, source, target), seed
