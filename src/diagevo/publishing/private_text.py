"""Takes the private questions and causes out of a curriculum and a memory."""

from pathlib import Path

from diagevo.method.memory import Evidence, Memory
from diagevo.store.provenance import Provenance
from diagevo.store.records import read_memory
from diagevo.store.tables import read_table, write_table


def public_curriculum(provenance: Provenance, number: int, path: Path, rewritten: Path) -> int:
    """Write the rows that may be released, and return how many are withheld."""
    table, (private, _) = read_table(path), provenance.private_up_to(number)
    rows = [row for row in table.to_pylist() if row["id"] not in private]
    write_table(rewritten, dict(zip(table.column_names, table.schema.types, strict=True)), rows)
    return len(table) - len(rows)


def public_memory(provenance: Provenance, number: int, path: Path, rewritten: Path) -> int:
    """Write the causes that may be released, and return how many are withheld."""
    memory, (_, private) = read_memory(path), provenance.private_up_to(number)
    causes = [cause for cause in memory.causes if cause.id not in private]
    # A model that has trained on private text can repeat it without being shown it.
    texts = [text for cause in causes for each in cause.evidence for text in _texts(each)]
    quoting = provenance.quoting([*texts, *(cause.description for cause in causes), *(n.label for n in memory.nodes)])
    causes = [
        cause.model_copy(update={"evidence": tuple(e for e in cause.evidence if quoting.isdisjoint(_texts(e)))})
        for cause in causes
        if cause.description not in quoting
    ]
    released, nodes = {cause.id for cause in causes}, []
    for node in memory.nodes:
        own = [cause for cause in memory.causes if cause.node_id == node.id]
        if public := [cause for cause in own if cause.id in released]:
            is_private = len(public) < len(own) or node.label in quoting  # a label was written from all its causes
            nodes.append(node.model_copy(update={"label": public[0].description}) if is_private else node)
    reference = memory.reference_frequency if causes else 0
    Memory(round=memory.round, reference_frequency=reference, nodes=tuple(nodes), causes=tuple(causes)).save(rewritten)
    return len(memory.causes) - len(causes)


def _texts(evidence: Evidence) -> list[str]:
    return [value for value in evidence.model_dump().values() if isinstance(value, str)]
