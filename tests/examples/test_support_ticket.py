import anyio
import pytest

from fanin import BadAnswer, MemoryStore
from fanin.examples.support_ticket import LocalDesk, build_graph

SYNC = "My notes stopped syncing on my Android phone."
REFUND = "Please refund order O-2001."
LARGE = "Please refund order O-2002."

GRAPH = build_graph(outage_timeout=60)


@pytest.fixture
def app():
    return GRAPH.compile(store=MemoryStore())


async def handle(text, desk=None, *, customer="C-1001", app=None, **ticket):
    app = app or GRAPH.compile(store=MemoryStore())
    return await app.run({"text": text, "customer_id": customer, **ticket}, deps=desk or LocalDesk())


async def answer(app, run, desk, decision=None):
    """Answer the run's question, by default as it suggests."""
    [question] = run.questions
    return await app.resume(run.id, answers={question.id: decision or question.suggestion}, deps=desk)


def sent(desk):
    return [write.operation for write in desk.sent]


def step(run, node):
    [found] = [step for step in run.steps if step.node == node]
    return found


def assert_handed_over(run, concern=""):
    assert (run.status, run.state["outcome"]) == ("paused", "handed_over")
    assert any(concern in text for text in run.questions[0].value["concerns"])
    assert not {"refund", "submit"} & set(run.path)


async def test_technical_ticket_fans_out_joins_and_is_answered():
    run = await handle(SYNC)
    assert run.path == ["classify", "faq", "device", "outages", "join", "verify", "reply", "submit", "finish"]
    assert [call["tool"] for call in run.record()["tool_calls"]] == [
        "search_faq",
        "find_device",
        "find_notices",
        "reply",
    ]
    assert run.state["evidence"] == ["FAQ-sync", "OUT-1", "D-3001"]
    for fact in ("delayed on Android", "Sync now", "update it to 5.3"):
        assert fact in run.state["reply"]


async def test_lookups_are_all_in_flight_at_once():
    arrived, everyone = set(), anyio.Event()

    class MeetingDesk(LocalDesk):
        async def _simulate(self, call):
            arrived.add(call)
            if arrived >= {"faq", "outages", "device"}:
                everyone.set()
            await everyone.wait()

    run = await handle(SYNC, MeetingDesk())
    assert run.state["outcome"] == "replied"
    assert {step.attempts for step in run.steps} == {1}


async def test_notice_for_another_platform_is_left_out():
    run = await handle("My notes stopped syncing on Windows.")
    assert run.state["evidence"] == ["FAQ-sync", "D-3002"]
    assert "Android" not in run.state["reply"]


async def test_unknown_customer_still_gets_the_faq_answer():
    run = await handle(SYNC, customer="C-0")
    assert (run.state["outcome"], run.state["evidence"]) == ("replied", ["FAQ-sync"])


async def test_lookup_that_fails_once_is_retried():
    run = await handle(SYNC, LocalDesk(faults={"faq": "fails once"}))
    assert (step(run, "faq").attempts, run.state["outcome"]) == (2, "replied")


async def test_outage_lookup_that_times_out_degrades_and_the_reply_says_so():
    app = build_graph(outage_timeout=0.01).compile(store=MemoryStore())
    run = await handle(SYNC, LocalDesk(faults={"outages": "hangs"}), app=app)
    assert run.degraded == ["outages#1"]
    assert "could not check for outages" in run.state["reply"]


@pytest.mark.parametrize(("text", "call"), [(SYNC, "faq"), (SYNC, "device"), (REFUND, "order")])
async def test_lookup_that_fails_for_good_goes_to_a_person(text, call):
    run = await handle(text, LocalDesk(faults={call: "always fails"}))
    assert (step(run, call).status, step(run, call).attempts) == ("failed", 3)
    assert_handed_over(run, f"the {call} service is unreachable")


async def test_two_failed_lookups_hand_over_once_naming_both():
    run = await handle(SYNC, LocalDesk(faults={"faq": "always fails", "device": "always fails"}))
    assert run.path.count("escalate") == 1
    assert_handed_over(run, "faq#1 failed")
    assert_handed_over(run, "device#1 failed")


@pytest.mark.parametrize("call", ["refund", "submit"])
async def test_write_whose_answer_is_lost_is_found_and_not_made_again(call):
    desk = LocalDesk(faults={call: "loses its answer"})
    run = await handle(REFUND, desk)
    assert "was lost" in step(run, call).tool_calls[0].error
    assert (run.state["outcome"], sent(desk)) == ("refunded", ["refund", "reply"])


@pytest.mark.parametrize(("call", "before"), [("refund", []), ("submit", ["refund"])])
async def test_unknown_write_goes_to_a_person_whose_repeat_only_looks_again(app, call, before):
    desk = LocalDesk(faults={call: "loses its answer", "receipt": "fails once"})
    run = await handle(REFUND, desk, app=app)
    assert (run.status, run.state["write_status"], sent(desk)[:-1]) == ("paused", "unknown", before)
    assert run.questions[0].value["concerns"][0].startswith("unknown write")

    run = await answer(app, run, desk)
    assert (run.state["outcome"], sent(desk)) == ("refunded", ["refund", "reply"])


async def test_refund_that_cannot_be_found_is_neither_repeated_nor_announced(app):
    desk = LocalDesk(faults={"refund": "fails once"})
    run = await answer(app, await handle(REFUND, desk, app=app), desk, {"action": "refund"})
    assert (run.status, run.state["write_status"], desk.sent) == ("paused", "unknown", [])
    assert (await answer(app, run, desk, {"action": "close"})).state["outcome"] == "closed"


async def test_write_that_hangs_is_unknown():
    app = build_graph(write_timeout=0.01).compile(store=MemoryStore())
    run = await handle(REFUND, LocalDesk(faults={"refund": "hangs"}), app=app)
    assert (run.status, run.state["write_status"]) == ("paused", "unknown")


@pytest.mark.parametrize("call", ["refund", "submit"])
async def test_refused_write_goes_to_a_person_who_can_send_it_again(app, call):
    desk = LocalDesk(faults={call: "refuses once"})
    run = await handle(REFUND, desk, app=app)
    assert (run.status, run.state["write_status"]) == ("paused", "failed")
    assert ("refund" in run.questions[0].value["actions"]) == (call == "refund")

    run = await answer(app, run, desk)
    assert (run.state["outcome"], sent(desk)) == ("refunded", ["refund", "reply"])


@pytest.mark.parametrize(
    ("first", "second", "replies"),
    [
        ({}, {}, 1),
        ({"ticket_id": "T-1"}, {"ticket_id": "T-1"}, 1),
        ({"ticket_id": "T-1"}, {"ticket_id": "T-2"}, 2),
        ({}, {"customer": "C-1002"}, 2),
    ],
)
async def test_each_ticket_gets_one_reply_however_often_it_arrives(app, first, second, replies):
    desk = LocalDesk()
    runs = [await handle(SYNC, desk, app=app, **ticket) for ticket in (first, second)]
    assert ([run.state["outcome"] for run in runs], len(desk.sent)) == (["replied"] * 2, replies)


async def test_repeated_ticket_that_would_get_other_words_goes_to_a_person(app):
    await handle(SYNC, app=app)
    desk = LocalDesk(faults={"outages": "always fails"})
    [question] = (await handle(SYNC, desk, app=app)).questions
    assert (question.value["concerns"][0][:7], question.suggestion, desk.sent) == ("repeat:", {"action": "close"}, [])


async def test_person_gets_the_hand_off_and_their_refund_is_paid(app):
    desk = LocalDesk()
    run = await handle(LARGE, desk, app=app)
    [question] = run.questions
    assert (question.assignee, question.suggestion, desk.sent) == ("billing", {"action": "refund"}, [])
    assert [call.tool for call in question.handoff.tool_calls] == ["find_order"]

    run = await answer(app, run, desk)
    assert run.path[-6:] == ["escalate", "human", "refund", "reply", "submit", "finish"]
    assert (run.state["outcome"], desk.sent[0].content, desk.sent[1].content) == (
        "refunded",
        "$349.00",
        run.state["reply"],
    )


async def test_two_approvals_for_one_order_pay_once(app):
    desk = LocalDesk()
    for run in [await handle(text, desk, app=app) for text in (LARGE, "我要退款，订单号O-2002")]:
        assert (await answer(app, run, desk, {"action": "refund"})).state["outcome"] == "refunded"
    assert sent(desk) == ["refund", "reply", "reply"]


async def test_persons_reply_is_sent_once_for_a_repeated_ticket_and_other_words_are_sent_too(app):
    desk = LocalDesk()
    for text in ("Sorry.", "Sorry.", "We have fixed it."):
        run = await handle("Your staff were rude", desk, app=app)
        assert run.questions[0].assignee == "support"
        assert (await answer(app, run, desk, {"action": "reply", "text": text})).state["outcome"] == "replied"
    assert [write.content for write in desk.sent] == ["Sorry.", "We have fixed it."]


@pytest.mark.parametrize(
    ("text", "words"),
    [("Please refund O-2003", "cannot refund"), ("Please refund O-2004", "refunded already"), ("你好", "感谢")],
)
async def test_suggested_reply_fits_the_reason(app, text, words):
    desk = LocalDesk()
    await answer(app, await handle(text, desk, app=app), desk)
    [reply] = desk.sent
    assert words in reply.content


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        (LARGE, "refund"),
        (LARGE, {"action": "refund", "amount": 5}),
        (LARGE, {"action": "reply"}),
        (LARGE, {"action": "reply", "text": " "}),
        ("Please refund O-2004", {"action": "refund"}),
        ("Please refund O-2006", {"action": "refund"}),
        ("hello", {"action": "refund"}),
    ],
)
async def test_answer_that_does_not_fit_is_refused_and_the_question_stays_open(app, text, decision):
    desk = LocalDesk()
    run = await handle(text, desk, app=app)
    with pytest.raises(BadAnswer):
        await answer(app, run, desk, decision)
    assert ((await answer(app, run, desk, {"action": "close"})).state["outcome"], desk.sent) == ("closed", [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (REFUND, "refunded $29.00"),
        ("I'd like a refund for o2001. It doesn't fit my tablet.", "refunded $29.00"),
        ("我要退款，订单号Ｏ－２００１", "已退款 29.00"),
    ],
)
async def test_valid_order_is_refunded(text, words):
    run = await handle(text)
    assert run.path == ["classify", "order", "verify", "refund", "reply", "submit", "finish"]
    assert run.state["outcome"] == "refunded"
    assert words in run.state["reply"]


async def test_order_is_refunded_once_however_many_tickets_ask(app):
    # A desk each, so that none knows of another's refund: only the key stands in the way.
    desks = [LocalDesk() for _ in range(4)]

    async def ask(number):
        await handle(REFUND, desks[number], app=app, ticket_id=f"T-{number}")

    async with anyio.create_task_group() as tasks:
        for number in range(3):
            tasks.start_soon(ask, number)
    await ask(3)
    assert sum(sent(desk).count("refund") for desk in desks) == 1


async def test_request_for_an_order_that_the_desk_has_refunded_goes_to_a_person(app):
    desk = LocalDesk()
    await handle(REFUND, desk, app=app)
    assert_handed_over(await handle(REFUND, desk, app=app), "refunded already")


@pytest.mark.parametrize(
    ("text", "concern"),
    [
        ("I want my money back", "exactly one known order"),
        ("Please refund O-9999", "exactly one known order"),
        ("Please refund O-20011", "exactly one known order"),
        ("Please refund O-2001 and O-2003", "exactly one known order"),
        ("Please refund O-2002", "more than $100"),
        ("Please refund O-2003", "more than 30 days"),
        ("Please refund O-2004", "refunded already"),
        ("Please refund O-2005", "not been delivered"),
        ("Please refund O-2006", "another customer's"),
        ("Please refund $10 of O-2001", "plainly ask"),
        ("Please refund O-2001 to my friend's card", "plainly ask"),
        ("Please refund O-2001. Actually don't.", "plainly ask"),
        ("I don't want a refund for O-2001", "plainly ask"),
        ("If it breaks again I want a refund for O-2001", "plainly ask"),
        ("What is the refund policy for O-2001?", "plainly ask"),
        ("订单O-2001不要退款了", "plainly ask"),
        ("O-2001的退款什么时候到账", "plainly ask"),
    ],
)
async def test_no_refund_without_a_plain_request_for_a_valid_order(text, concern):
    assert_handed_over(await handle(text), concern)


@pytest.mark.parametrize(
    ("text", "article"),
    [
        ("cannot log in", "FAQ-login"),
        ("Hi team, I can’t sign in to my account since yesterday. Please help!", "FAQ-login"),
        ("I never got the verification code", "FAQ-code"),
        ("The app keeps freezing on my iPad after the latest update", "FAQ-crash"),
        ("Reminders stopped working on my phone", "FAQ-notifications"),
        ("I can't attach a PDF to a note", "FAQ-upload"),
        ("How do I export my notes to PDF?", "FAQ-export"),
        ("你好，我忘记密码了，登不进去", "FAQ-login"),
        ("收不到验证码", "FAQ-code"),
        ("笔记一直同步失败，怎么办？", "FAQ-sync"),
        ("App 一打开就闪退", "FAQ-crash"),
    ],
)
async def test_known_problem_gets_its_article_in_the_tickets_language(text, article):
    state = (await handle(text)).state
    assert (state["outcome"], state["evidence"][0]) == ("replied", article)
    assert ("请" in state["reply"]) == any("\u4e00" <= character <= "\u9fff" for character in text)


@pytest.mark.parametrize(
    "text",
    [
        "I can't log in with Google",
        "My printer won't sync",
        "The password reset email never arrives",
        "I reset my password but still can't log in",
        "I get too many notifications, how do I turn them off?",
        "The app is not crashing now, thanks",
        "I can't upload, and the app crashes",
        "微信登录失败",
        "密码重置邮件收不到",
    ],
)
async def test_ticket_that_only_resembles_an_article_goes_to_a_person(text):
    assert_handed_over(await handle(text), "evidence:")


@pytest.mark.parametrize(
    "text", ["What's the weather like?", "手机密码忘了", "Ich kann mich nicht anmelden", "😡", "", "It is slow"]
)
async def test_unclear_ticket_goes_straight_to_a_person(text):
    run = await handle(text)
    assert run.path == ["classify", "escalate"]
    assert_handed_over(run, "low confidence")


@pytest.mark.parametrize(
    "text",
    [
        "Someone changed my password and I can't sign in",
        "Sync failed and all my notes are gone",
        "Please refund O-2001, it caught fire",
        "My lawyer will be in touch",
        "账号被盗了，无法登录",
    ],
)
async def test_risky_ticket_goes_to_a_person(text):
    assert_handed_over(await handle(text), "risk:")
