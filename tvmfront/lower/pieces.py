"""A group as its code sees it: a key that ignores names, and what its frame must hold.

Groups with one key compute the same thing in the same way, so one piece of code serves them all.
Whatever differs between them, such as arrays, sizes and the numbers of checks, is in the frame.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Hashable, Iterable, Mapping

from ..analysis.definition import Definition, Field
from ..analysis.term import Term, Var
from ..ast.table import Op
from ..base.graph import postorder
from ..base.target import Target
from ..directives.inlining import ScheduleSpec
from ..directives.loops import Loop
from ..directives.specs import Place, StageSpec
from ..planning import storage
from ..planning.groups import Group
from .emit.frame import dense_strides

# Their operands are sorted by name.
_UNORDERED = (Op.SUM, Op.PRODUCT, Op.LEAST, Op.GREATEST)


class Piece:
    def __init__(
        self,
        schedule: ScheduleSpec,
        stages: Group,
        target: Target,
        strides: Mapping[Field, list[Term]],
        homes: Mapping[Field, Field],
    ) -> None:
        """Arrays are dense unless they have `strides`. `homes` has those that share memory."""
        self.schedule, self.stages, self.target = schedule, stages, target
        self._homes = homes
        # The sizes, scalars and strides that it uses, and its checks' numbers in the kernel.
        self.variables: list[Var] = []
        self.sites: list[Term] = []
        self._numbers: dict[Hashable, int] = {}
        self._digests: dict[Term, bytes] = {}

        definitions = [schedule.live[stage] for stage in stages]
        own = [field for each in definitions for field in each.fields]
        self._number(*stages, *(stage.name for stage in stages), *own)
        parts: list[object] = [self._stage(*pair) for pair in zip(stages, definitions, strict=True)]
        inside = set(own).difference(definitions[-1].fields)
        met = [x for x in self._numbers if isinstance(x, Field) and x not in inside]
        # The arrays that it is given, results first, each with its strides.
        self.arrays: dict[Field, list[Term]] = {}
        for field in met:
            kept = storage.at_root(schedule, field)
            self.arrays[field] = strides.get(field) or dense_strides(kept.shape)
            ends = [bound for span in field.domain for bound in span]
            terms = self._terms([*ends, *kept.origin, *kept.shape, *self.arrays[field]])
            layout = kept.layout and kept.layout.text
            parts.append((field.dtype, terms, layout, self._number(self.home(field))))
        described = repr((parts, target._code_depends_on()))
        self.key = hashlib.sha256(described.encode()).hexdigest()

    def home(self, field: Field) -> Field:
        return self._homes.get(field, field)

    def _number(self, *things: Hashable) -> list[int]:
        return [self._numbers.setdefault(thing, len(self._numbers)) for thing in things]

    def _stage(self, stage: StageSpec, definition: Definition) -> object:
        def loop(each: Loop | None) -> object:
            return each and (self._number(each, *each._roots), each._reduces)

        def place(where: Place | str | None) -> object:
            is_loop = isinstance(where, Place)
            return (self._number(where[0]), self._number(where[1])) if is_loop and where else where

        kernel = stage.tensorize and stage.tensorize[1]
        return (
            self._definition(definition),
            [list(map(loop, each)) for each in (stage.axes, stage.reduce_axes, stage.order)],
            [(self._number(*each[:3]), each[3:]) for each in stage.relations],
            [(stage.kinds.get(each), stage.pipelines.get(each)) for each in stage.order],
            (loop(stage.accumulate), stage.tensorize and loop(stage.tensorize[0])),
            getattr(kernel, "_identity", kernel),
            (place(stage.placement), place(stage.store), stage.scope),
            stage.layout and stage.layout.text,
            [(self._number(field, at), ahead) for field, at, ahead in stage.prefetches],
        )

    def _definition(self, own: Definition) -> object:
        self.sites += dict.fromkeys(x.site for x in own.checks if x.site not in self.sites)
        reducer = own.reducer
        lists: list[Iterable[Term]] = [
            (term for each in own.axes for term in each),
            (term for each in own.reduced for term in each),
            (term for field in own.fields for span in field.domain for term in span),
            *(own.values, own.finish, [own.condition], own.limits, own.targets or ()),
            *(check[1:] for check in own.checks),
            *((reducer.left, reducer.right, reducer.combined, reducer.identity) if reducer else ()),
        ]
        return (
            list(map(self._terms, lists)),
            [field.dtype for field in own.fields],
            [self.sites.index(check.site) for check in own.checks],
            (own.targets is not None and reducer and reducer.name, reducer and reducer.laws),
            (own.time, sorted(own.coupled)),
        )

    def _terms(self, roots: Iterable[Term]) -> list[bytes]:
        digests, given = self._digests, list(roots)
        for term in postorder(given, lambda x: () if x in digests else x.args):
            if term not in digests:
                described = repr((term.op, term.dtype, self._contents(term)))
                digests[term] = hashlib.blake2b(described.encode(), digest_size=16).digest()
        return [digests[term] for term in given]

    def _contents(self, term: Term) -> object:
        args, attr = [self._digests[arg] for arg in term.args], term.attr
        if isinstance(term, Var):
            self.variables += [term] * term.is_outermost
            return self._number(term), term.is_outermost, term.low, term.high
        if isinstance(attr, Field):
            return self._number(attr.earlier_values_of or attr), bool(attr.earlier_values_of), args
        if term.op is Op.SUM:
            return sorted(zip(args, attr[0], strict=True)), attr[1]
        value = struct.pack("<d", attr) if isinstance(attr, float) else attr
        return sorted(args) if term.op in _UNORDERED else args, value
