"""The paper as functions on plain records. Models come in through `protocols`. Private."""
