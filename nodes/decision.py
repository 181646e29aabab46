"""The decision node: a condition over the state chooses the way, with no model."""

from collections.abc import Callable, Sequence
from typing import Any

from fanin import BadInput, Command, NodeSpec

from . import conditions

Way = str | Sequence[str]


def decision(condition: str | Callable[[Any], bool], *, true_next: Way, false_next: Way) -> NodeSpec:
    """A node that goes to `true_next` or `false_next`, each a node or a list of nodes. It needs no edges of its own.

    `condition` is text such as "amount > 10000 or urgency == 'high'", or a plain function of the state that gives a
    bool. If it has no answer, the step fails with `ConditionError`.
    """
    test = condition if callable(condition) else conditions.condition(condition)
    choose, targets = branch(test, true_next, false_next)

    async def decide(state: Any) -> Command[str]:
        return Command(goto=choose(state))

    return NodeSpec(decide, destinations=targets, writes=(), timeout=None, retry=None)


def branch(test: Callable[[Any], Any], true_next: Way, false_next: Way) -> tuple[Callable[[Any], Way], dict[str, str]]:
    """A router and its targets, by the labels that a drawing shows."""
    targets: dict[str, str] = {}

    def labelled(word: str, way: Way) -> Way:
        names = [way] if isinstance(way, str) else list(way)
        if not names:
            raise BadInput(f"{word}_next is empty. Name a node, or END.")
        labels = [word] if len(names) == 1 else [f"{word} {place}" for place in range(1, len(names) + 1)]
        targets.update(zip(labels, names, strict=True))
        return word if len(names) == 1 else labels

    yes, no = labelled("true", true_next), labelled("false", false_next)

    def choose(state: Any) -> Way:
        answer = test(state)
        if answer is True:
            return yes
        if answer is False:
            return no
        raise conditions.ConditionError(f"The condition gave a {type(answer).__name__}, not True or False.")

    return choose, targets
