"""What no real server does on demand. The integration tests have llama-server itself."""

import json
import threading
from contextlib import ExitStack

import pytest

import twinrun
from tests.checks.engine.engines import verdicts
from tests.runners.chat_server import ChatModel, serving, table, tipped
from twinrun.base.errors import TwinrunError
from twinrun.render.html import render_html
from twinrun.render.text import render_text
from twinrun.report.document import strict_json
from twinrun.report.pictures import Pictures
from twinrun.runners.inputs.prompts import prompt_of, read_prompts
from twinrun.runners.keys import key_for, without_key

KEY = "sk-not-a-real-key"


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda model: servers.enter_context(serving(model))


@pytest.fixture
def ask(tmp_path):
    (tmp_path / "prompts.txt").write_text("a\nb\ng\nh\n")
    return lambda *engines, **options: twinrun.engine(
        *engines, inputs=tmp_path / "prompts.txt", **{"max_tokens": 6, **options}
    )


def broken():
    logits = tipped()
    logits[5, 0] = 9
    return logits


def test_a_fork_at_a_near_tie_passes_and_is_shown(serve, ask, tmp_path):
    model = ChatModel(tipped())
    report = ask(serve(model), baseline=serve(ChatModel()), save=tmp_path / "out")
    assert verdicts(report) == ("pass",) * 4
    assert "' d' became ' e', margin 0.01 nats" in render_text(report)
    asked = model.requests[1][1]
    assert (asked["temperature"], asked["cache_prompt"], asked["max_tokens"]) == (0, False, 6)
    later = twinrun.compare(
        tmp_path / "out/baseline", tmp_path / "out/candidate", judge="generations"
    )
    assert [(row.name, row.passed) for row in later.rows] == [
        (f"answers:prompt-{number}", True) for number in range(4)
    ]


def test_the_page_shows_every_fork_and_says_that_the_rest_was_not_judged(serve, ask):
    page = render_html(ask(serve(ChatModel(tipped())), baseline=serve(ChatModel())), Pictures())
    assert "what follows a fork" in page
    assert page.partition("Other forks: baseline")[2].count('class="fork"') == 3


@pytest.mark.parametrize(("owner", "verdict"), [("llamacpp", "pass"), ("vllm", "fail")])
def test_teacher_forcing_sees_past_a_harmless_fork(serve, ask, owner, verdict):
    options = {"baseline": serve(ChatModel(owner=owner)), "frames": [0], "batches": [1]}
    assert ask(serve(ChatModel(broken(), owner)), **options).verdict == verdict
    harmless = ask(serve(ChatModel(tipped(), owner)), **options)
    assert (harmless.passed, "1 answer changes in wording" in render_text(harmless)) == (True, True)


def test_a_wrong_leader_fails(serve, ask):
    logits = table()
    logits[7, 3] = 9
    report = ask(serve(ChatModel(logits)), baseline=serve(ChatModel()))
    assert verdicts(report) == ("pass", "pass", "fail", "pass")


def test_a_batch_is_requests_at_once(serve, ask):
    class Crowded(ChatModel):
        """It answers the three requests of a batch only once all are there, and wrongly."""

        together = threading.Barrier(3)

        def reply(self, path, body):
            if len(self.requests) > 9:
                self.together.wait(20)
                return ChatModel(table()[::-1]).reply(path, body)
            return super().reply(path, body)

    report = ask(serve(Crowded()), batches=[3])
    assert verdicts(report) == ("pass", "pass", None, "fail")
    assert render_text(report).startswith("FAIL  answers change when prompts arrive together")


class Changed(ChatModel):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def reply(self, path, body):
        usual = super().reply(path, body)
        return (body and self.change(path, usual[1], len(self.requests))) or usual


def test_a_busy_server_is_asked_again(serve, ask):
    busy = 429, {"error": {"message": "slow down"}}
    assert ask(serve(Changed(lambda path, _, count: count in (2, 3) and busy))).passed
    report = ask(serve(Changed(lambda *_: (*busy, ("Retry-After", "900")))))
    assert (report.verdict, "slow down (HTTP 429)" in report.errors[0]) == ("error", True)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, {"choices": [{"message": {"content": "hi"}}]}), "ignores the request for top log"),
        ((200, {"choices": [{"message": {"content": ""}}]}), "every output of the candidate was"),
        ((200, ["what"]), "cannot be read"),
        ((200, {"choices": [{"text": "hi", "finish_reason": "abort"}]}), "the request failed"),
        ((200, {"choices": [{"text": "hi", "token_ids": ["x"]}]}), "cannot be read"),
        ((400, {"message": "too long"}), "refused the prompt: too long (HTTP 400)"),
        ((401, {"error": "no key"}), "Give it its key with --api-key-env 127.0.0.1:"),
    ],
)
def test_an_answer_without_evidence_never_passes(serve, ask, reply, message):
    report = ask(serve(Changed(lambda *_: reply)))
    assert (report.verdict, message in report.errors[0]) == ("error", True)


def test_a_model_without_a_chat_template_completes_the_text(serve, ask):
    plain = Changed(lambda path, *_: "chat" in path and (400, {"detail": "no chat template"}))
    report = ask(serve(plain))
    assert (report.passed, report.engine.candidate.options["endpoint"]) == (True, "completions")


def test_one_of_several_models_must_be_named(serve, ask):
    model = ChatModel(names=("small", "large"))
    address = serve(model)
    with pytest.raises(TwinrunError, match=r"serves 2 models.*small, large"):
        ask(address)
    with pytest.raises(TwinrunError, match="Did you mean 'large'"):
        ask(f"{address}#lrage")
    assert ask(f"{address}/#large").passed
    assert model.requests[-1][1]["model"] == "large"


def test_a_key_goes_to_its_server_alone_and_is_never_shown(serve, ask, monkeypatch):
    monkeypatch.setenv("NEW_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-another")
    old = ChatModel()
    new = Changed(lambda path, _, count: count > 3 and (401, {"error": f"{KEY} has expired"}))
    address = serve(new)
    report = ask(address, baseline=serve(old), api_key_env={address.split("/")[2]: "NEW_KEY"})
    assert {sent for *_, sent in new.requests} == {f"Bearer {KEY}"}
    assert {sent for *_, sent in old.requests} == {None}
    assert "[key] has expired" in report.errors[0]
    assert KEY.encode() not in strict_json(report)


def test_a_key_is_hidden_when_escaped_too():
    assert without_key(r'{"key": "a\/b\"c"}', 'a/b"c') == '{"key": "[key]"}'


@pytest.mark.parametrize("path", ["", "/v1/chat/completions", f"/v1?key={KEY}"])
def test_a_slip_in_the_address_is_named_as_such(ask, path):
    with pytest.raises(TwinrunError, match="is not the address of a model") as error:
        ask(f"http://127.0.0.1:1{path}")
    assert KEY not in str(error.value)


def test_a_sole_model_is_itself_under_its_name(serve, ask):
    address = serve(ChatModel())
    assert "compared with itself" in render_text(ask(f"{address}#m", baseline=address))


def test_what_lacks_a_yardstick_is_not_called_noise(serve, ask):
    report = ask(serve(ChatModel(tipped())), baseline=(old := serve(ChatModel())), reference=old)
    assert "old against new: 4 cannot be decided" in render_text(report)


def test_which_address_gets_which_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert key_for("https://api.openai.com/v1", {}) == KEY
    assert key_for("http://api.openai.com/v1", {}) is None
    assert key_for("https://api.openai.com.example/v1", {}) is None
    assert key_for("grpc://Host:1/m", {"host": "OPENAI_API_KEY"}) == KEY
    with pytest.raises(TwinrunError, match="the variable given holds no API key"):
        key_for("http://host/v1", {"host": KEY})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atol": 0.1}, "judged by their log-probabilities"),
        ({"baseline": "old.onnx"}, "can only be compared with another"),
        ({"api_key_env": {"elsewhere": "KEY"}}, "no engine is there"),
        ({"max_tokens": 0}, "--max-tokens takes a number from 1"),
        ({"pad": {"x": 0}}, "takes prompts"),
    ],
)
def test_options_that_cannot_apply_are_refused(serve, ask, options, message):
    with pytest.raises(TwinrunError, match=message):
        ask(serve(ChatModel()), **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "one\ntwö\n"),
        ("prompts", "\ufeffone\r\n\r\n  \r\ntwö"),
        ("p.JSONL", '{"prompt": "one"}\n\n{"body": {"prompt": "twö"}}\n'),
    ],
)
def test_prompts_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    found = {sample.name: prompt_of(sample.arrays) for sample in read_prompts(tmp_path / name)}
    assert found == {"prompt-0": "one", "prompt-1": "twö"}


def test_a_chat_keeps_its_messages_and_its_id(tmp_path):
    messages = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "hi"}]
    (tmp_path / "p.jsonl").write_text(json.dumps({"custom_id": "greeting", "messages": messages}))
    (sample,) = read_prompts(tmp_path / "p.jsonl")
    assert (sample.name, prompt_of(sample.arrays)) == ("greeting", messages)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "holds no prompts"),
        (b'{"prompt": "a"}\n{"prompt"', "line 2 is not one whole JSON object"),
        (b'{"question": "a"}', "line 1 holds no prompt"),
        (b'{"id": 1, "prompt": "a"}\n{"id": 1, "prompt": "b"}', "the id '1' is taken"),
        ("a".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_bad_prompts_are_explained(tmp_path, content, message):
    (tmp_path / "p.jsonl").write_bytes(content)
    with pytest.raises(TwinrunError, match=message):
        read_prompts(tmp_path / "p.jsonl")
