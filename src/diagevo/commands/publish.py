"""`diagevo publish`: releases a stored run's rounds on the Hub, or as folders."""

from pathlib import Path

from diagevo.base.console import say
from diagevo.base.errors import InputError
from diagevo.recipe.releases import Publish
from diagevo.recipe.schema import Recipe
from diagevo.runner.resume import complete_rounds
from diagevo.store.run_directory import RunDirectory


def publish_run(run: RunDirectory, recipe: Recipe, settings: Publish, up_to: int | None, folder: Path | None) -> None:
    if not settings.repo and folder is None:
        raise InputError("Name where to publish: --repo ORG/NAME, --to-dir DIR, or publish.repo in the recipe.")
    from diagevo.publishing.folders import publish_to_folder
    from diagevo.publishing.hub import publish_to_hub
    from diagevo.publishing.rounds import Releasable
    from diagevo.store.provenance import Provenance

    rounds = [number for number in complete_rounds(run, recipe) if number <= (up_to or number)]
    source = Releasable(run, recipe, settings, rounds, patient=folder is None)
    if not source.rounds or up_to not in (None, *source.rounds):
        raise InputError(f"{run.root} has no complete round{'' if up_to is None else f' {up_to}'} to publish.")
    if private := Provenance(run, recipe).kinds:
        say(
            f"What comes from private material ({', '.join(private)}) is withheld, which may be every question and "
            "cause. To release it, resume the run with --set SECTION.publish_text=true"
            f"{' and publish.tool_results=true' * ('tools' in private)}, and publish to a new place."
        )
    if folder is None:
        publish_to_hub(source)
    else:
        publish_to_folder(source, folder)
