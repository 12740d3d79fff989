"""The paper's nine benchmarks, and the protocol that they are scored under."""

from dataclasses import dataclass, replace

from diagevo.base.errors import InputError
from diagevo.recipe.evaluation import Evaluation
from diagevo.tasks.subjects import Kind

# Raise this when a prompt or the grader changes, so that stored responses are not mixed with new ones.
PROTOCOL_VERSION = 2
_TEMPERATURE, _TOP_P = 1.0, 0.99  # the paper's


@dataclass(frozen=True)
class Protocol:
    max_tokens: int = 4096
    responses: int = 1
    temperature: float = 0.0
    top_p: float = 1.0

    def with_changes(self, settings: Evaluation) -> "Protocol":
        responses = settings.responses_per_question or self.responses
        temperature = settings.temperature if settings.temperature is not None else _TEMPERATURE * (responses > 1)
        if responses > 1 and temperature == 0:
            raise InputError(f"At temperature 0, all {responses} responses to a question would be the same. Ask for 1.")
        max_tokens = settings.max_completion_tokens or self.max_tokens
        top_p = _TOP_P if temperature else 1.0
        return replace(self, max_tokens=max_tokens, responses=responses, temperature=temperature, top_p=top_p)


@dataclass(frozen=True)
class Benchmark:
    repo: str
    split: str = "test"
    subset: str | None = None
    kind: Kind = "math"
    protocol: Protocol = Protocol()


_GENERAL = Protocol(max_tokens=8192)
BENCHMARKS = {
    "math500": Benchmark("HuggingFaceH4/MATH-500"),
    "gsm8k": Benchmark("openai/gsm8k", subset="main"),
    "olympiadbench": Benchmark("zwhe99/simplerl-OlympiadBench"),
    "minerva": Benchmark("zwhe99/simplerl-minerva-math"),
    "amc23": Benchmark("zwhe99/amc23", protocol=Protocol(responses=32)),
    "mmlu_pro": Benchmark("TIGER-Lab/MMLU-Pro", kind="choice", protocol=_GENERAL),
    "supergpqa": Benchmark("m-a-p/SuperGPQA", "train", kind="choice", protocol=_GENERAL),
    "gpqa_diamond": Benchmark("Idavidrein/gpqa", "train", "gpqa_diamond", kind="choice", protocol=_GENERAL),
    "bbeh": Benchmark("MrLight/bbeh-eval", "train", kind="exact", protocol=_GENERAL),
}
