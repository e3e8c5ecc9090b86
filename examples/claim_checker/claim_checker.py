"""Check a claim against a corpus, using the cheapest thing that will do at each stage.

python claim_checker.py anthropic/claude-haiku-4-5 corpus.json "The bridge opened in 1932."
"""

import asyncio
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from pillion import Agent, Context, PillionError, StepFailed, ask, step
from pillion.agent import Turn
from pillion.events import Event, ToolExecutionEndEvent
from pillion.models import Model

Corpus = Mapping[str, str]
"""Texts by their ids."""

RESEARCH_TURNS = 6


class Assessment(BaseModel):
    """Whether the evidence settles the claim."""

    verdict: Literal["supported", "contradicted", "insufficient"]
    confidence: Annotated[float, Field(ge=0, le=1)]
    citations: Annotated[list[str], Field(description="Whole texts from the evidence, unchanged.")]
    reason: str


class Summary(BaseModel):
    sentence: Annotated[str, Field(min_length=1)]


@dataclass(frozen=True)
class Report:
    claim: str
    assessment: Assessment
    route: Literal["direct", "researched"]
    summary: str


class CheckFailed(Exception):
    """The model's answer had the right type, but cannot be trusted."""


async def check(model: Model | str, claim: str, corpus: Corpus) -> Report:
    evidence = retrieve(claim, corpus)
    assessment = await assess(model, claim, evidence)
    undecided = assessment.verdict == "insufficient"
    if undecided:
        evidence = await research(model, claim, corpus, evidence)
        assessment = await assess(model, claim, evidence)
    summary = await step(
        model,
        Summary,
        json.dumps({"claim": claim, "assessment": assessment.model_dump()}, ensure_ascii=False),
        system="Sum up the assessment of the claim in one sentence.",
    )
    return Report(claim, assessment, "researched" if undecided else "direct", summary.sentence)


def retrieve(claim: str, corpus: Corpus) -> Corpus:
    """A function: the texts that contain one of the claim's longer words."""
    words = re.findall(r"[^\W\d_]{4,}", claim.casefold())
    return {id: text for id, text in corpus.items() if any(w in text.casefold() for w in words)}


async def assess(model: Model | str, claim: str, evidence: Corpus) -> Assessment:
    """One typed call, checked before anything more is spent on it."""
    assessment = await ask(
        model,
        Assessment,
        json.dumps({"claim": claim, "evidence": list(evidence.values())}, ensure_ascii=False),
        system="Assess the claim on this evidence alone.",
    )
    if not set(assessment.citations) <= set(evidence.values()):
        raise CheckFailed("The model cited a text that it was not given.")
    if assessment.verdict != "insufficient" and not assessment.citations:
        raise CheckFailed("The model reached a verdict but cited nothing.")
    return assessment


async def lookup_evidence(query: str, ctx: Context) -> dict[str, dict[str, str]]:
    """Find the texts that contain `query`, ignoring case."""
    corpus: Corpus = ctx.state
    wanted = query.strip().casefold()
    return {
        "hits": {id: text for id, text in corpus.items() if wanted and wanted in text.casefold()}
    }


async def research(model: Model | str, claim: str, corpus: Corpus, known: Corpus) -> Corpus:
    """An agent, since the model must choose what to look up. Its prose is never evidence."""
    found = dict(known)
    turns = 0

    def collect(event: Event) -> None:
        if isinstance(event, ToolExecutionEndEvent) and not event.is_error:
            found.update({id: corpus[id] for id in event.result.value["hits"]})

    def limit(turn: Turn) -> Literal["end"] | None:
        nonlocal turns
        turns += 1
        return "end" if turns == RESEARCH_TURNS else None

    agent = Agent(
        model,
        system="Look up evidence for or against the claim. Stop when you have enough.",
        tools=[lookup_evidence],
        finish_turn=limit,
    )
    agent.subscribe(collect)
    reply = await agent.run(claim, state=corpus)
    if reply.stop_reason in ("error", "aborted"):
        raise StepFailed("provider", reply.error_message or "The request failed.")
    if reply.tool_calls and len(found) == len(known):
        raise CheckFailed(f"{RESEARCH_TURNS} turns of research found nothing new.")
    return found


def main(arguments: list[str]) -> None:
    if len(arguments) != 3:
        sys.exit("Usage: claim_checker.py PROVIDER/MODEL CORPUS.json CLAIM")
    model, path, claim = arguments
    try:
        corpus = TypeAdapter(dict[str, str]).validate_json(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError):
        sys.exit(f"Cannot read {path}. It must be a JSON object of ids and texts.")
    try:
        report = asyncio.run(check(model, claim, corpus))
    except (CheckFailed, PillionError) as error:
        sys.exit(str(error))
    print(TypeAdapter(Report).dump_json(report, indent=2).decode())


if __name__ == "__main__":
    main(sys.argv[1:])
