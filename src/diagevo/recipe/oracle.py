"""The stronger model of `diagevo audit`, and how it is asked."""

from diagevo.method.settings import Count
from diagevo.recipe.models import EndpointSettings
from diagevo.recipe.schema import LanguageModel, NonNegative


class Oracle(LanguageModel):
    endpoint: EndpointSettings | None = None
    responses: Count = 16  # as in the paper
    max_questions: Count = 200
    max_tokens: Count | None = None
    temperature: NonNegative = 0.7
