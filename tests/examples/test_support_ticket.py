import anyio
import pytest

from fanin.examples.support_ticket import LocalDesk, build_graph

SYNC = "My notes stopped syncing on my Android phone."
REFUND = "Please refund order O-2001."

APP = build_graph(outage_timeout=60).compile()


async def handle(text, desk=None, *, customer="C-1001", app=APP):
    return await app.run({"text": text, "customer_id": customer}, deps=desk or LocalDesk())


def step(run, node):
    [found] = [step for step in run.steps if step.node == node]
    return found


def assert_handed_over(run, concern=""):
    assert run.state["outcome"] == "handed_over"
    assert any(concern in text for text in run.state["concerns"])
    assert "submit" not in run.path


async def test_technical_ticket_fans_out_joins_and_is_answered():
    run = await handle(SYNC)
    assert run.path == ["classify", "faq", "device", "outages", "join", "verify", "reply", "submit"]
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
    app = build_graph(outage_timeout=0.01).compile()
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
    assert run.path.count("human") == 1
    assert_handed_over(run, "faq#1 failed")
    assert_handed_over(run, "device#1 failed")


async def test_failed_submit_is_not_sent_again():
    run = await handle(REFUND, LocalDesk(faults={"submit": "fails once"}))
    assert (step(run, "submit").attempts, run.state["outcome"]) == (1, "handed_over")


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
    assert run.path == ["classify", "order", "verify", "reply", "submit"]
    assert run.state["outcome"] == "refunded"
    assert words in run.state["reply"]


async def test_order_is_refunded_once_however_many_tickets_ask():
    desk, outcomes = LocalDesk(), []

    async def ask():
        outcomes.append((await handle(REFUND, desk)).state["outcome"])

    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(ask)
    await ask()
    assert sorted(outcomes) == ["handed_over"] * 3 + ["refunded"]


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
    assert run.path == ["classify", "human"]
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
