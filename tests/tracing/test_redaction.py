import pytest

from fanin.tracing import redaction
from fanin.tracing.redaction import Redactor, mask

KEY = "sk-" + "a1B2" * 8


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *(("email", text) for text in ("a.b+c@mail.example.com", "zoë@example.org")),
        *(("phone", text) for text in ("+1 (202) 555-0142", "202-555-0142", "(202) 555-0142", "+44 20 7946 0958")),
        *(("phone", text) for text in ("020 7946 0958", "13800138000", "138 0013 8000", "+86 138-0013-8000")),
        *(("card", text) for text in ("4111 1111 1111 1111", "4111111111111111", "3782 822463 10005")),
        *(("card", text) for text in ("4111-1111-1111-1111 123", "４１１１１１１１１１１１１１１１")),
        *(("id", text) for text in ("000-12-3456", "11010519491231002X")),
        *(("key", text) for text in (KEY, "AKIA" + "A" * 16, "ghp_" + "x" * 36, "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln")),
    ],
)
@pytest.mark.parametrize("around", ["{}", "see {}.", "联系{}谢谢", "'{}', more"])
def test_what_is_recognised_is_masked(kind, text, around):
    assert mask(around.format(text)) == around.format(f"[{kind}]")


def test_a_labelled_key_keeps_its_label():
    assert mask("?api_key=abcd1234&x=1 Bearer abcdefghijklmnop12") == "?api_key=[key]&x=1 Bearer [key]"


@pytest.mark.parametrize(
    "text",
    [
        "order O-2001 of 2027-01-02 at 10:30 cost 10,000.50",
        "1798900000.123456 and 1798900000",
        "4111 1111 1111 1112",
        "version 3.11.7 on 192.168.100.200",
        "550e8400-e29b-41d4-a716-446655440000",
        "score#1[3] used a task-oriented-approach-to-things",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize("unit", ["a", "1", "1 ", "a@", "a.", "+1", "eyJ", "token="])
def test_a_megabyte_of_near_misses_gets_through(unit):
    assert mask(unit * (1_000_000 // len(unit)))


def test_a_secret_is_known_wherever_it_turns_up():
    redactor = Redactor({"pin", "login"})
    redactor.learn({"pin": 4821, "login": {"word": "two\nlines"}, "note": "plain"})
    assert redactor.text(r"bad two\nlines 4821 plain") == "bad [secret] [secret] plain"
    assert redactor.value({"a": {"pin": 1}, "copy": [4821, 7]}) == {"a": {"pin": "[secret]"}, "copy": ["[secret]", 7]}


def test_a_secret_is_known_when_it_is_cut_short_or_escaped():
    redactor = Redactor({"long", "quoted", "vault"})
    redactor.learn({"long": "HEAD-0123456789abcdefghijklmnop-TAIL", "quoted": 'a"é-b', "vault": {"KEY-NAME-1": 1}})
    text = "got 'HEAD-01234...klmnop-TAIL', HEAD-0123456789abc, a\\\"é-b and KEY-NAME-1"
    assert redactor.text(text) == "got '[secret]...[secret]', [secret], [secret] and [secret]"


@pytest.mark.parametrize("form", ["sk_live_{:06}_end", "{:06}"])
def test_a_text_is_compared_with_few_of_many_secrets(form, monkeypatch):
    redactor, compared, shared = Redactor({"keys"}), [], redaction._shared
    redactor.learn({"keys": [form.format(7 * number) for number in range(2000)]})
    monkeypatch.setattr(redaction, "_shared", lambda *texts: compared.append(texts) or shared(*texts))
    assert redactor.text(f"got {form.format(700)}, not 000701") == "got [secret], not 000701"
    assert len(compared) <= 4
