import enum
import itertools
import operator
from dataclasses import dataclass
from decimal import Decimal

import pytest

from fanin import END, START, BadInput, RunFailed, StateGraph
from fanin.nodes import ConditionError, condition, decision, operands
from fanin.nodes.conditions import expression


class Level(enum.Enum):
    HIGH = "high"


@dataclass
class Order:
    amount: int

    @property
    def secret(self):
        raise AssertionError("A condition ran code.")


STATE = {
    "amount": 15000,
    "quoted": "10000",
    "urgency": "high",
    "ok": True,
    "none": None,
    "nan": float("nan"),
    "tags": ["vip", "new"],
    "ids": [1, 2],
    "empty": [],
    "by_id": {"1": "a"},
    "price": Decimal("0.1"),
    "level": Level.HIGH,
    "order": Order(5),
    "odd-name": 1,
    "code": "amount > 1",
}


@pytest.mark.parametrize(
    "text",
    [
        "amount > 10000 or urgency == 'low'",
        "10000 < amount <= 15000.0 and not 1 < 2 < 2",
        "urgency in ['low', 'high'] and 'vip' in tags and 3 not in ids and 'ig' in urgency and '1' in by_id",
        "ok and ok == true and not empty and tags",
        "none == null and amount is not None and not exists(none) and not exists(absent.part) and exists(ids[1])",
        "price == 0.1 and price * 3 == 0.3 and level == 'high'",
        "order.amount * 2 - 1 == 9 and tags[-1] == 'new' and by_id['1'] == 'a' and field('odd-name') == 1",
        "len(tags) == 2 and max(ids) == 2 and lower('A') + text(1) == 'a1' and (1 if ok else 2) == 1",
        "amount > 1  # A note.\n and code == 'amount > 1'",
        "ok or absent",
    ],
)
def test_a_condition_holds_and_its_negation_does_not(text):
    assert condition(text)(STATE) is True
    assert condition(f"not ({text})")(STATE) is False


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("quoted > 5", "compares text with a number"),
        ("quoted == 10000", "compares text with a number"),
        ("quoted != amount", "compares text with a number"),
        ("1 < amount < quoted", "compares a number with text"),
        ("quoted in [10000]", "compares text with a number"),
        ("1 in [1, '1']", "compares a number with text"),
        ("quoted in ids", "compares text with a number"),
        ("1 in quoted", "needs text"),
        ("1 in by_id", "compares a number with text"),
        ("1 in amount", "looks inside a number"),
        ("ids == ['1', '2']", "compares a number with text"),
        ("ok == 1", "compares a boolean with a number"),
        ("none > 5", "compares null with a number"),
        ("nan > 5", "NaN"),
        ("amout > 5", "no field 'amout'. Did you mean 'amount'"),
        ("order.secret == 1", "no field 'secret'"),
        ("tags.clear == 1", "a list has no fields"),
        ("exists(urgency.part)", "text has no fields"),
        ("ids[2] == 1", "no such position"),
        ("urgency", "not true or false"),
        ("ok and code", "not true or false"),
        ("not none", "not true or false"),
        ("urgency * 999999999999 == ''", "combines text with a number"),
        ("urgency % urgency == ''", "calculates with text"),
        ("amount / 0 > 1", "division by zero"),
    ],
)
def test_what_has_no_answer_is_an_error_that_shows_no_value(text, why):
    with pytest.raises(ConditionError, match=why) as caught:
        condition(text)(STATE)
    assert "15000" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "tags.clear()",
        "order.__class__ == 1",
        "9 ** 9 ** 9 ** 9 > 1",
        "1 << 99999999999 > 1",
        "[x for x in tags]",
        "(lambda: 1)()",
        "(x := true)",
        "f'{amount}' == ''",
        "tags[:1] == []",
        "amount = 1",
        "ok && ok",
        "amount > 10,000",
        "urgency == 'low' or 'high'",
        "# Only a note.",
        "",
        "f\"{'\x85'}\" == ''",
        "(true == " * 40 + "ok" + " == true)" * 40,
    ],
    ids=lambda text: text[:30],
)
def test_code_and_slips_are_refused_before_any_run(text):
    with pytest.raises(BadInput):
        condition(text)


def test_a_condition_may_have_2000_characters_and_a_depth_of_50():
    assert condition("ok".ljust(2000))(STATE) and condition("not " * 48 + "ok")(STATE)
    for text, words in (("ok".ljust(2001), "2,000 characters"), ("not " * 50 + "ok", "nested 50 deep")):
        with pytest.raises(BadInput, match=words):
            condition(text)


def test_sets_are_compared_by_their_members_and_not_pair_by_pair():
    same, many = condition("a == b"), range(50_000)
    assert same({"a": set(many), "b": [*many, 0.0]}) and same({"a": {0.1, None}, "b": [None, Decimal("0.1")]})
    assert not same({"a": {1, 2}, "b": {1}})
    with pytest.raises(ConditionError, match="text with a number"):
        same({"a": {1}, "b": ["1"]})


VALUES = [None, True, False, 0, 1, 2, 1.0, 1.5, float("nan"), "", "1", "a"]


def outcome(work, *arguments):
    try:
        return work(*arguments)
    except ConditionError, operands.Unfit:
        return "no answer"


STRICT = {
    "a == {}": operands.equal,
    "a <= {}": operands.ordering(operator.le),
    "a in [{}]": operands.equal,
    "a not in [{}]": lambda left, right: not operands.equal(left, right),
    "a * {}": operands.arithmetic(operator.mul),
}


@pytest.mark.parametrize("form", STRICT)
def test_the_quick_paths_agree_with_the_strict_operators(form):
    for left, right in itertools.product(VALUES, VALUES):
        for operand in ("b", repr(right)) if right == right else ("b",):
            found = outcome(expression(form.format(operand)), {"a": left, "b": right})
            assert found == outcome(STRICT[form], left, right), (left, right)


def deciding(test, schema=dict):
    graph = StateGraph(schema).add_node("risk", decision(test, true_next=["a", "b"], false_next=END))
    for name in "ab":
        graph.add_node(name, lambda state: None).add_edge(name, END)
    return graph.add_edge(START, "risk").compile()


@pytest.mark.parametrize("schema", [dict, Order])
def test_a_decision_takes_one_way(schema):
    app = deciding("amount > 5", schema)
    assert app.run_sync({"amount": 6}).path == ["risk", "a", "b"]
    assert app.run_sync({"amount": 5}).path == ["risk"]


@pytest.mark.parametrize("test", ["amount > 5", lambda state: state["amount"]])
def test_a_decision_with_no_answer_fails_its_step(test):
    with pytest.raises(RunFailed) as caught:
        deciding(test).run_sync({"amount": "6"})
    assert (caught.value.node, type(caught.value.__cause__)) == ("risk", ConditionError)


def test_one_value_in_round_brackets_is_not_taken_for_a_list():
    for text in ("a in ('x')", "é == 'é' or\n a not in ( 'x' )"):
        with pytest.raises(BadInput, match=r"Write \['x'\]"):
            condition(text)
    assert condition("(a in ('x',)) and (a in 'xy')")({"a": "x"})
