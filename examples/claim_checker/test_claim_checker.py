import json
from pathlib import Path

import pytest
from claim_checker import CheckFailed, check, main, retrieve

from pillion import StepFailed
from pillion.testing import ModelServer, Reply, call, scripted

FILE = Path(__file__).with_name("corpus.json")
CORPUS = json.loads(FILE.read_text())
CLAIM = "The BRIDGE is over 500 m long."


def verdict(verdict, *citations):
    return call(
        "submit", verdict=verdict, confidence=0.9, citations=citations, reason="So it says."
    )


UNDECIDED = verdict("insufficient")
SUMMARY = call("submit", sentence="It holds.")
HIT, MISS = call("lookup_evidence", query="METRES"), call("lookup_evidence", query="tunnel")


def test_retrieval_goes_by_words_of_four_letters_or_more_in_any_case():
    assert list(retrieve(CLAIM, CORPUS)) == ["opening"]
    assert retrieve("Its age is 503", CORPUS) == {}


async def test_the_cheap_route_takes_two_requests():
    model = scripted(verdict("supported", CORPUS["opening"]), SUMMARY)
    report = await check(model, CLAIM, CORPUS)
    assert (report.route, report.summary, len(model.requests)) == ("direct", "It holds.", 2)


@pytest.mark.parametrize("citations", [["Invented."], [CORPUS["arch"]], ["The Harbour Bridge"], []])
async def test_a_verdict_without_a_given_text_fails_after_one_request(citations):
    model = scripted(verdict("supported", *citations), SUMMARY)
    with pytest.raises(CheckFailed):
        await check(model, CLAIM, CORPUS)
    assert len(model.requests) == 1


@pytest.mark.parametrize("research", [[MISS, HIT, "Enough."], [HIT, *[MISS] * 5]])
async def test_escalation_takes_three_requests_and_the_agents_turns(research):
    model = scripted(UNDECIDED, *research, verdict("supported", CORPUS["arch"]), SUMMARY)
    report = await check(model, CLAIM, CORPUS)
    assert (report.route, len(model.requests)) == ("researched", 3 + len(research))
    given = json.loads(model.requests[-2].messages[-1].text)["evidence"]
    assert given == [CORPUS["opening"], CORPUS["arch"]]


async def test_the_agents_prose_is_not_evidence():
    model = scripted(UNDECIDED, CORPUS["arch"], verdict("supported", CORPUS["arch"]))
    with pytest.raises(CheckFailed, match="not given"):
        await check(model, CLAIM, CORPUS)


async def test_research_that_runs_out_with_nothing_new_fails():
    model = scripted(UNDECIDED, *[call("lookup_evidence", query="bridge")] * 9)
    with pytest.raises(CheckFailed, match="nothing new"):
        await check(model, CLAIM, CORPUS)
    assert len(model.requests) == 1 + 6


async def test_a_failed_request_during_research_is_not_taken_for_no_evidence():
    with pytest.raises(StepFailed, match="provider: Overloaded"):
        await check(scripted(UNDECIDED, Reply(error="Overloaded.")), CLAIM, CORPUS)


def test_the_script_prints_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PILLION_HOME", str(tmp_path))
    with ModelServer(verdict("supported", CORPUS["opening"]), SUMMARY) as server:
        (tmp_path / "models.json").write_text(json.dumps({"providers": {"local": server.provider}}))
        main(["local/scripted", str(FILE), CLAIM])
    assert json.loads(capsys.readouterr().out)["assessment"]["verdict"] == "supported"
