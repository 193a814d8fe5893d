"""Following a difference back through the steps that fed it.

Only inputs that differ are followed, and only to the writes that they still hold. So a difference
that never reaches the output, such as a weight that is later overwritten, is never met.
"""

import re
from collections.abc import Iterable
from functools import cache

from twinrun.checks.trace import matching, roots
from twinrun.checks.trace.frontier import Frontier, Marks, Roots
from twinrun.checks.trace.roots import Reason, Root, StepPair, detail_of, differ, output_differs
from twinrun.checks.trace.traces import At, LaunchTraces, Trace
from twinrun.checks.trace.writers import Write, last_write, live_writes

_VIEWS_LOOKED_BACK = 5000
_DESCENT_BUDGET = 200_000
_WORD = re.compile(r"[\w.+-]+")
_COMPUTING = ("op", "kernel", "compiled")

InputRead = tuple[StepPair, int]
"""The steps that read a differing input, and its position."""


class Search:
    def __init__(self, first: LaunchTraces, second: LaunchTraces) -> None:
        self.launches = first, second
        self.unreached: set[int] = set()
        """Ranks that sent values on the way, and whose part is not in the traces."""
        self._roots, self._frontier, self._walked = Roots(), Frontier(), Marks()
        self._meetings: set[tuple[Trace, int, int]] = set()
        self._descents_left = _DESCENT_BUDGET
        self.differing_numbers = cache(matching.differing_numbers)
        self._draws = cache(matching.Draws)

    def finish(self) -> list[Root]:
        """The earliest root at each site, best first."""
        for pair, slot in self._frontier:
            if pair[0].site.kind == "collective":
                self._visit_collective(pair, slot)
            else:
                self._visit(pair)
        return self._roots.best_first()

    def follow(self, pair: StepPair, slot: int = 0, reader: InputRead | None = None) -> None:
        """Follow two steps whose outputs differ."""
        kind = pair[0].site.kind
        if kind == "empty":
            self._roots.add(Root("blank", *pair, related=reader and reader[0]))
        elif kind in ("entry", "unseen"):
            self._came_from_outside(pair, reader)
        else:
            self._frontier.add(pair, slot)

    def follow_extra(self, start: At, other: Trace) -> None:
        """Follow a step that the process `other` never ran, and find the first such before it."""
        earliest, stack = None, [Write(start, 0)]
        while stack:
            at, slot = stack.pop()
            if at.site.kind == "unseen":
                continue
            if twin := at.twin(other):
                if at.site.kind == "collective" or output_differs((at, twin), slot):
                    self.follow(self._in_order(at, twin), slot)
                continue
            if self._walked.mark(at):
                continue
            earliest = at if earliest is None or at.number < earliest.number else earliest
            writes = (last_write(at.trace, operand) for operand in at.step.inputs)
            stack += [write for write in writes if write]
        if earliest and not other.cut:  # Or it may have run there too, unrecorded.
            runs = len(other.runs_of(earliest.site.key))
            decided = self._follow_branch(earliest, other)
            self._roots.add(Root("extra", earliest, None, other_runs=runs, doubtful=decided))

    def _visit(self, pair: StepPair) -> None:
        if pair[0].site.kind == "loader" and roots.differing_arguments(pair):
            self._roots.add(Root("batch_order", *pair))
            return
        positions = matching.differing_operands(pair)
        for position in positions:
            self._explain_input((pair, position))
        explained = [
            bool(positions),
            self._explain_arguments(pair),
            self._explain_draw(pair),
            self._explain_count(pair),
            self._explain_config(pair),
            self._explain_senders(pair, set(detail_of(pair[0]).senders) - {pair[0].trace.rank}),
        ]
        if any(explained):
            return
        if any(self._explain_view((pair, position)) for position in roots.restrided_inputs(pair)):
            return
        if roots.has_unread_inputs(pair):
            self._roots.add(Root("race_on_unread", *pair))
        else:
            blanks = (matching.is_blank_buffer(pair[0], n) for n in roots.differing_inputs(pair))
            self._roots.add(Root("race_on_blank" if any(blanks) else "race", *pair))

    def _visit_collective(self, pair: StepPair, slot: int) -> None:
        """A rank that only received a difference is not its cause: go to those that sent it."""
        detail = detail_of(pair[0])
        senders = detail.senders[slot : slot + 1] if detail.output_per_sender else detail.senders
        meeting = (pair[0].trace, pair[0].number, slot if detail.output_per_sender else 0)
        if meeting in self._meetings:
            return
        self._meetings.add(meeting)
        if not self._explain_senders(pair, senders):
            self._roots.add(Root("collective", *pair))

    def _explain_senders(self, pair: StepPair, ranks: Iterable[int]) -> bool:
        explained = False
        for rank in ranks:
            first, second = (
                launch.participant(detail_of(at).meeting or "", rank)
                for launch, at in zip(self.launches, pair, strict=True)
            )
            if first is None or second is None:
                if rank != pair[0].trace.rank:
                    self.unreached.add(rank)
                    explained = True
                continue
            for position in matching.differing_operands((first, second)):
                self._explain_input(((first, second), position))
                explained = True
        return explained

    def _explain_config(self, pair: StepPair) -> bool:
        differs = detail_of(pair[0]).config != detail_of(pair[1]).config
        if differs:
            self._roots.add(Root("tuning", *pair))
        return differs

    def _explain_input(self, reader: InputRead) -> None:
        pair, position = reader
        first, second = (
            live_writes(at.trace, at.step.inputs[position], self._frontier.seen.has) for at in pair
        )
        for writes in (first, second):  # Parts may be written in any order.
            writes.sort(key=lambda write: (write.output.offset, write.at.number))
        if len(first) == len(second):
            explained = [self._compare(a, b, reader) for a, b in zip(first, second, strict=True)]
        else:
            explained = [self._mismatch(first, second, reader)]
        pending = any(write.at.site.kind == "collective" for write in first)
        if not (any(explained) or self._explain_view(reader) or pending):
            self._roots.add(Root("unseen", *pair, position=position))

    def _compare(self, first: Write, second: Write, reader: InputRead) -> bool:
        """Follow two writes if they may differ. Says whether they surely explain the input."""
        pair = first.at, second.at
        known = first.output.digest is not None and second.output.digest is not None
        if known and not differ(pair, first.output, second.output):
            return False
        if first.at.site.key != second.at.site.key:
            return self._mismatch([first], [second], reader)
        if not first.at.is_twin(second.at) and matching.either_made_both(first, second):
            return self._descend_to_race(pair, first.slot) or self._mismatch(
                [first], [second], reader
            )
        self.follow(pair, first.slot, reader)
        return first.at.site.kind != "collective"

    def _mismatch(self, first: list[Write], second: list[Write], reader: InputRead) -> bool:
        """The input was written by steps that are not counterparts."""
        pair, position = reader
        if any(write.at.site.kind == "unseen" for write in (*first, *second)):
            self._roots.add(Root("unseen", *pair, position=position))
            return True
        extra = followed = False
        for writes, other in ((first, pair[1].trace), (second, pair[0].trace)):
            for write in writes:
                twin = write.at.twin(other)
                if twin is None:
                    self.follow_extra(write.at, other)
                    extra = True
                elif twin.site.kind == "collective" or output_differs((write.at, twin), write.slot):
                    self.follow(self._in_order(write.at, twin), write.slot, reader)
                    followed = followed or twin.site.kind != "empty"
        if not extra and (len(first) == len(second) or not followed):
            reordered = followed and first[0].at.site.key != second[0].at.site.key
            related = (first[0].at, second[0].at) if first and second else None
            self._roots.add(Root("order" if reordered else "choice", *pair, related, position))
        return True

    def _descend_to_race(self, pair: StepPair, slot: int) -> bool:
        """Equal inputs with unequal outputs prove a race, even between different loop turns."""
        while self._descents_left and pair[0].site.key == pair[1].site.key:
            self._descents_left -= 1
            if pair[0].site.kind not in _COMPUTING or not output_differs(pair, slot):
                break
            positions = roots.differing_inputs(pair)
            if not positions:
                alike = len(pair[0].step.inputs) == len(pair[1].step.inputs)
                alike = alike and not roots.restrided_inputs(pair)
                unlike = roots.differing_arguments(pair) or roots.drew_differently(pair)
                if unlike or not alike or roots.has_unread_inputs(pair):
                    break
                self._roots.add(Root("race", *pair))
                return True
            first, second = (last_write(at.trace, at.step.inputs[positions[0]]) for at in pair)
            if first is None or second is None:
                break
            pair, slot = (first.at, second.at), first.slot
        return False

    def _came_from_outside(self, pair: StepPair, reader: InputRead | None) -> None:
        """By way of a worker, a file or NumPy, the very same bytes may be torch's own work."""
        if pair[0].site.kind == "entry":
            makers = map(matching.original_makers, self.launches, pair)
            if found := matching.counterparts(*makers):
                self.follow(found)
                return
        reason: Reason = "entry" if pair[0].site.kind == "entry" else "unseen"
        if reader is None or (reason == "entry" and reader[0][0].site.kind in ("exit", "save")):
            self._roots.add(Root(reason, *pair))
        else:
            self._roots.add(Root(reason, *reader[0], related=pair, position=reader[1]))

    def _explain_arguments(self, pair: StepPair) -> bool:
        differing = roots.differing_arguments(pair)
        if differing and not self._follow_number(pair):
            self._roots.add(Root("argument", *pair))
        return bool(differing)

    def _explain_view(self, reader: InputRead) -> bool:
        """The same storage, cut differently."""
        pair, position = reader
        reads = [at.step.inputs[position] for at in pair]
        layouts = [at.trace.layout(read) for at, read in zip(pair, reads, strict=True)]
        if reads[0].offset == reads[1].offset and layouts[0] == layouts[1]:
            return False
        trace, end = pair[0]
        cuts = []
        for at in (At(trace, n) for n in range(end - 1, max(-1, end - _VIEWS_LOOKED_BACK), -1)):
            if at.site.kind == "view" and [i.step for i in at.step.inputs] == [reads[0].step]:
                twin = at.twin(pair[1].trace)
                if twin and roots.differing_arguments((at, twin)):
                    cuts.append((at, twin))
        # A `view` is no step, so its arguments show only as the shape that was read.
        lengths = matching.differing_lengths(*layouts)
        if not (any(map(self._follow_number, cuts)) or self._follow_words(pair, lengths)):
            self._roots.add(
                Root("view", *pair, related=cuts[0] if cuts else None, position=position)
            )
        return True

    def _follow_number(self, pair: StepPair) -> bool:
        """An argument that equals, in both launches, a number that torch gave earlier."""
        return any(
            self._follow_words(pair, zip(_WORD.findall(first), _WORD.findall(second), strict=False))
            for _, first, second in roots.differing_arguments(pair)
        )

    def _follow_words(self, pair: StepPair, used: Iterable[tuple[str, str]]) -> bool:
        numbers = self.differing_numbers(pair[0].trace, pair[1].trace)
        for words in used:
            if words in numbers and numbers[words][0].number < pair[0].number:
                self.follow(numbers[words])
                return True
        return False

    def _follow_branch(self, extra: At, other: Trace) -> bool:
        """`if tensor:` came out differently, just before the steps that only one launch ran."""
        for at in (At(extra.trace, number) for number in range(extra.number - 1, -1, -1)):
            if twin := at.twin(other):
                answers = {detail_of(at).number, detail_of(twin).number}
                if answers == {"True", "False"}:
                    self.follow(self._in_order(at, twin))
                return answers == {"True", "False"}
        return False

    def _explain_draw(self, pair: StepPair) -> bool:
        if not roots.drew_differently(pair):
            return False
        if (seed := detail_of(pair[0]).seed) != detail_of(pair[1]).seed:
            self._roots.add(Root("seed", *pair))
            return True
        for at, other in (pair, pair[::-1]):
            if extra := self._draws(at.trace, other.trace, seed).first_extra(at):
                self.follow_extra(extra, other.trace)
                return True
        # How much a draw takes from the stream depends on its size, and sometimes on its inputs.
        last = self._draws(pair[0].trace, pair[1].trace, seed).last_in_step(pair[0])
        twin = last and last.twin(pair[1].trace)
        if last and twin and roots.given_differently((last, twin)):
            self.follow((last, twin))
        else:
            self._roots.add(Root("stream", *pair))
        return True

    def _explain_count(self, pair: StepPair) -> bool:
        """Such as `cat` of lists of different lengths."""
        first, second = (len(at.step.inputs) for at in pair)
        if first == second:
            return False
        longer = pair[second > first]
        extras = (
            last_write(longer.trace, read) for read in longer.step.inputs[min(first, second) :]
        )
        writes = [write for write in extras if write]
        sides = (writes, []) if first > second else ([], writes)
        return self._mismatch(*sides, (pair, min(first, second)))

    def _in_order(self, at: At, twin: At) -> StepPair:
        return (at, twin) if at.trace in self.launches[0].traces else (twin, at)
