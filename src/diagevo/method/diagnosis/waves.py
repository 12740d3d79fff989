"""Makes the diagnosis cheaper, by taking steps 2 to 4 in waves of a few batched calls each.

As when failures are taken one at a time, a description becomes a cause only after the diagnostician has set it against
every similar one that came before it.
"""

from collections import deque
from collections.abc import Sequence

from diagevo.method.diagnosis.diagnoser import Case, Diagnoser

_SMALLEST_WAVE, _LARGEST_WAVE = 16, 1024
# New causes in a wave. They are placed without seeing each other's nodes, so a young memory takes few at a time.
_FEWEST_NEW, _MOST_NEW = 4, 32


class WaveDiagnoser(Diagnoser):
    def _file(self, cases: Sequence[Case]) -> None:
        waiting, size = deque(cases), _SMALLEST_WAVE
        while waiting:
            wave = [waiting.popleft() for _ in range(min(size, _LARGEST_WAVE, len(waiting)))]
            put_off = self._file_wave(wave)
            waiting.extendleft(reversed(put_off))
            size = max(_SMALLEST_WAVE, 2 * (len(wave) - len(put_off)))

    def _file_wave(self, wave: Sequence[Case]) -> list[Case]:
        """File what can be filed, and return the cases that must wait for the next wave."""
        novel = self._deduplicate(wave)
        room = min(max(len(self._draft.nodes), _FEWEST_NEW), _MOST_NEW)
        novel, put_off = novel[:room], novel[room:]

        # They are new to the memory, but may repeat each other. Each is compared with those before it.
        pending = {f"P{number}": case for number, case in enumerate(novel, 1)}
        described = [(name, case.description) for name, case in pending.items()]
        descriptions = [case.description for case in novel]
        cosines = self._embedder.cosines(descriptions, descriptions)
        earlier = [self._similar(described[:place], row[:place]) for place, row in enumerate(cosines)]
        repeats = self._repeats(novel, earlier)

        self._place([case for case, repeated in repeats if repeated is None])
        self.nodes.merge_similar()
        for case, repeated in repeats:
            if repeated and (cause_id := pending[repeated].cause_id):
                self._assign(case, cause_id)
            elif repeated:  # what it repeats could not be placed
                put_off.append(case)
        return put_off
