"""Generate and review in a loop, which gives up once the drafts stop getting better.

    python -m fanin.examples.review_loop

The task is to cut a notice down to a length. No model is called: a table of plainer phrases stands in for the writer,
and a count of characters for the reviewer.
"""

from typing import Annotated, TypedDict

from fanin import END, START, Stall, Stalled, StateGraph, append

NOTICE = "Please be advised that in order to sign in you must reset your password, due to the fact that it has expired."
PLAINER = {"Please be advised that ": "", "due to the fact that": "because", "In order to": "To", "you must ": ""}


class Edit(TypedDict, total=False):
    text: str
    max_length: int
    drafts: Annotated[list[str], append]
    score: int
    outcome: str


async def generate(edit: Edit) -> Edit:
    """Make one change to the latest draft, if there is one left to make."""
    draft = edit["drafts"][-1] if edit["drafts"] else edit["text"]
    if wordy := next((phrase for phrase in PLAINER if phrase in draft), None):
        draft = draft.replace(wordy, PLAINER[wordy])
    return {"drafts": [draft[:1].upper() + draft[1:]]}


async def review(edit: Edit) -> Edit:
    """The score is the number of characters to spare, so higher is better."""
    return {"score": edit["max_length"] - len(edit["drafts"][-1])}


async def accept(edit: Edit) -> Edit:
    return {"outcome": "accepted"}


async def give_up(edit: Edit) -> Edit:
    return {"outcome": f"gave up, {-edit['score']} characters over"}


def verdict(edit: Edit) -> str:
    return "fits" if edit["score"] >= 0 else "too long"


def build_graph() -> StateGraph[Edit]:
    """Declare the workflow. Its runs take `text` and `max_length`."""
    graph = StateGraph(Edit, name="review_loop")
    # After two laps with no better score, the run leaves by the error edge and pays for no more drafts.
    graph.add_node("generate", generate, stall=Stall("score", laps=2), on_error={Stalled: "give_up"})
    graph.add_node("review", review).add_node("accept", accept).add_node("give_up", give_up)
    graph.add_edge(START, "generate").add_edge("generate", "review")
    graph.add_conditional_edges("review", verdict, {"fits": "accept", "too long": "generate"})
    return graph.add_edge("accept", END).add_edge("give_up", END)


def main() -> None:
    app = build_graph().compile()
    for max_length in (70, 40):
        edit = app.run_sync({"text": NOTICE, "max_length": max_length}).state
        print(f"At most {max_length} characters, {len(edit['drafts'])} drafts: {edit['outcome']}")
        print(f"  {edit['drafts'][-1]}")


if __name__ == "__main__":
    main()
