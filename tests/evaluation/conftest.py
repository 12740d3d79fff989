import pytest
from helpers import shared_rows, write_rows

# The three that may not be spread: made-up questions, in the columns of their copies on the Hub.
SUPERGPQA = [
    {
        "uuid": f"u{n}",
        "question": f"Which number follows {n}?",
        "options": [str(n + step) for step in (-1, 1, 2, 3)],
        "answer": str(n + 1),
        "answer_letter": "B",
        "discipline": "Science",
        "is_calculation": True,
    }
    for n in (10, 20)
]
GPQA = [
    {
        "Pre-Revision Question": "An earlier wording",
        "Pre-Revision Correct Answer": "Lead",
        "Question": f"Which element has the symbol {symbol}?",
        "Correct Answer": f"{name}\n",
        **{f"Incorrect Answer {n}": wrong for n, wrong in enumerate(["Tin", "Zinc", "Neon"], 1)},
        "Explanation": "It is in the table.",
        "Subdomain": None,
    }
    for symbol, name in [("Fe", "Iron"), ("Au", "Gold")]
]
BBEH = [{"input": "Is ice cold? (A) no (F) yes", "target": "(F)"}, {"input": "What is 15 times -15?", "target": "-225"}]


@pytest.fixture(scope="session")
def nine_files(tmp_path_factory):
    """A folder with two rows of each benchmark."""
    rows = {
        name: shared_rows(f"benchmarks/{name}.jsonl")[:2] for name in ("math500", "gsm8k", "olympiadbench", "amc23")
    }
    rows["minerva"] = shared_rows("benchmarks/minerva_math.jsonl")[:2]
    rows["mmlu_pro"] = shared_rows("benchmarks/mmlu_pro_sample.jsonl")[:2]
    folder = tmp_path_factory.mktemp("benchmarks")
    for name, content in {**rows, "supergpqa": SUPERGPQA, "gpqa_diamond": GPQA, "bbeh": BBEH}.items():
        write_rows(folder / f"{name}.jsonl", content)
    return folder


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run in this process, which saves each the import of lighteval. Gives the list of jobs that were run."""
    import datasets
    import torch

    with torch.enable_grad():  # lighteval's import turns gradients off, and leaving the block undoes that
        from diagevo.evaluation import scoring, worker
    jobs = []

    def run_job(job):
        jobs.append(job)
        worker.main(scoring.JOB_FORMAT.dump_json(job))

    monkeypatch.setattr(scoring, "run_job", run_job)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", datasets.config.HF_DATASETS_CACHE)
    return jobs


@pytest.fixture
def scripted(in_process, monkeypatch, tmp_path):
    """Gives a model folder whose responses come from `reply(prompt text, response number)`. lighteval is real."""
    from diagevo.evaluation.sampler_model import SamplerModel
    from diagevo.method.protocols import Completion

    class Sampler:
        def __init__(self, reply):
            self.format, self._reply = self, reply

        def text(self, prompt):
            return prompt.messages[-1]["content"]

        def restart(self, seed, label):
            pass

        def sample(self, prompts, sampling, n):
            replies = [[self._reply(self.text(prompt), number) for number in range(n)] for prompt in prompts]
            return [[r if isinstance(r, Completion) else Completion(r) for r in row] for row in replies]

    replies = {}
    monkeypatch.setattr(SamplerModel, "_load", lambda _, checkpoint, *where: Sampler(replies[checkpoint.name]))

    def model(name, reply):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "config.json").write_text("{}")
        (folder / "model.safetensors").write_text(name)
        replies[str(folder)] = reply
        return str(folder)

    monkeypatch.chdir(tmp_path)
    return model
