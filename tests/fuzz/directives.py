"""Random directives, in any order, with no regard for whether they are legal."""

import random
from collections import Counter

import tvmfront as tv
from tvmfront.directives.specs import Place

WEIGHTS = {
    "split": 5,
    "split_into": 1.5,
    "tile": 2,
    "fuse": 2,
    "reorder": 3,
    "vectorize": 5,
    "unroll": 4,
    "parallel": 3,
    "compute_at": 6,
    "store_at": 5,
    "compute_inline": 1.5,
    "compute_root": 0.5,
    "unroll_reduction": 0.7,
    "accumulate_at": 1.5,
    "layout": 1.5,
    "prefetch": 0.7,
    "cache_read": 1.5,
    "cache_write": 1,
    "rfactor": 1.5,
}
# The last five are sequences that GPU schedules are made of, which chance alone would seldom find.
GPU_WEIGHTS = WEIGHTS | {"parallel": 0.3, "store_at": 0.3, "prefetch": 0.1, "bind": 5}
GPU_WEIGHTS |= {"spread": 9, "share": 7, "cooperate": 4, "pipeline": 4, "reduce_across": 4}
BLOCKS, THREADS = ([f"{kind}Idx.{dim}" for dim in "xyz"] for kind in ("block", "thread"))
SCOPES = ("shared", "shared", "global", "local")
FACTORS = (1, 2, 2, 2, 3, 3, 4, 4, 4, 4, 5, 8, 8, 8, 16, 100)


class Chooser:
    """Mostly picks arguments of a kind that could work, as a user would; sometimes anything."""

    def __init__(self, rng: random.Random, s: tv.Schedule):
        self.rng, self.s = rng, s

    def pick(self, items, plausible=lambda item: True):
        likely = [item for item in items if plausible(item)]
        return self.rng.choice(list(items) if likely and self.rng.random() < 0.05 else likely)

    def stage(self, plausible=lambda stage: True):
        return self.pick(self.s.stages, lambda stage: stage.loops and plausible(stage))

    def loop(self, stage, plausible=lambda loop: True):
        return self.pick(
            stage.loops, lambda loop: not stage._spec.kinds.get(loop) and plausible(loop)
        )

    def free_loop(self, stage):
        return self.loop(stage, lambda loop: not stage._use_of(loop))

    def intermediate(self, plausible=lambda stage: True):
        return self.pick(self.s.stages, lambda stage: not stage.is_output and plausible(stage))

    def split(self):
        stage = self.stage()
        stage.split(self.free_loop(stage), self.rng.choice(FACTORS))

    def split_into(self):
        stage = self.stage()
        stage.split_into(self.free_loop(stage), self.rng.choice(FACTORS))

    def tile(self):
        stage = self.stage(lambda stage: len(stage.loops) > 1)
        first = self.free_loop(stage)
        second = self.loop(stage, lambda loop: loop is not first and not stage._use_of(loop))
        stage.tile(first, second, *self.rng.choices(FACTORS, k=2))

    def fuse(self):
        stage = self.stage(lambda stage: len(stage.loops) > 1)
        count = self.rng.choice((2, 2, 3))
        runs = [stage.loops[n : n + count] for n in range(len(stage.loops) - 1)]
        alike = lambda run: len({x._reduces for x in run}) == 1 and not any(map(stage._use_of, run))  # noqa: E731
        stage.fuse(*self.pick(runs, alike))

    def reorder(self):
        stage = self.stage(lambda stage: len(stage.loops) > 1)
        stage.reorder(*self.rng.sample(stage.loops, self.rng.randint(1, len(stage.loops))))

    def vectorize(self):
        stage = self.stage(lambda stage: "vectorize" not in stage._spec.kinds.values())
        last = stage.loops[-1]
        stage.vectorize(self.loop(stage, lambda loop: loop is last or self.rng.random() < 0.4))

    def unroll(self):
        def short(stage):  # A long one takes minutes to compile, and shows nothing more.
            splits = [r for r in stage._spec.relations if getattr(r, "factor", 9) <= 4]
            return [r.outer if r.counts_parts else r.inner for r in splits]

        stage = self.stage(short)
        stage.unroll(
            self.loop(stage, lambda loop: loop in short(stage) or not stage._spec.relations)
        )

    def parallel(self):
        stage = self.stage()
        scatter = stage.summary.kind == "scatter"
        stage.parallel(self.loop(stage, lambda loop: scatter or not loop._reduces))

    def tag(self, stage, tags):
        return self.pick(tags, lambda tag: tag not in stage._spec.kinds.values())

    def bind(self):
        stage = self.stage()
        loop = self.loop(stage)
        inner = any(getattr(r, "inner", None) is loop for r in stage._spec.relations)
        stage.bind(loop, self.tag(stage, THREADS if inner else BLOCKS))

    def spread(self):
        stage = self.stage(lambda stage: stage._spec.placement == "root")
        scatter = stage.summary.kind == "scatter"
        loop = self.loop(stage, lambda x: not stage._use_of(x) and (scatter or not x._reduces))
        outer, inner = stage.split(loop, self.rng.choice(FACTORS[:-1]))
        if self.rng.random() < 0.3:
            inner = self.rng.choice(stage.split(inner, self.rng.choice((2, 3, 4))))
        stage.bind(inner, self.tag(stage, THREADS))
        if self.rng.random() < 0.85:
            stage.bind(outer, self.tag(stage, BLOCKS))

    def share(self):
        stage = self.stage(lambda x: x.summary.reads and set(x._spec.kinds.values()) & set(THREADS))
        tensor = self.rng.choice(stage.summary.reads).tensor
        copy = self.s[self.s.cache_read(tensor, self.rng.choice(SCOPES), [stage])]
        copy.compute_at(stage, self.rng.choice([*stage.loops, stage.loops[-1]]))
        if copy.axes and self.rng.random() < 0.3:
            copy.vectorize(copy.axes[-1])

    def cooperate(self):
        stage = self.stage(lambda stage: stage._spec.placement not in ("root", "inline"))
        self.to_threads(stage, self.free_loop(stage))

    def pipeline(self):
        stage = self.stage(lambda x: x.summary.reads and set(x._spec.kinds.values()) & set(THREADS))
        first = min(stage.loops.index(x) for x, kind in stage._spec.kinds.items() if "Idx" in kind)
        loop = self.loop(stage, lambda x: stage.loops.index(x) > first or self.rng.random() < 0.3)
        copy = self.s[
            self.s.cache_read(self.rng.choice(stage.summary.reads).tensor, "shared", [stage])
        ]
        copy.compute_at(stage, loop)
        if copy.axes and self.rng.random() < 0.5:
            copy.vectorize(copy.axes[-1])
        stage.pipeline(loop, self.rng.choice((2, 2, 3, 4)))

    def reduce_across(self):
        stage = self.stage(lambda stage: stage.reduce_axes)
        self.to_threads(stage, self.loop(stage, lambda x: x._reduces and not stage._use_of(x)))

    def to_threads(self, stage, loop):
        inner = stage.split(loop, self.rng.choice(FACTORS[:-1]))[1]
        stage.bind(inner, self.tag(stage, THREADS))

    def compute_at(self):
        stage = self.intermediate(lambda stage: stage.readers)
        host = self.rng.choice(stage.readers or self.s.stages)
        while (
            host.readers
            and (host._spec.placement != "root" or len(stage.readers) > 1)
            and self.rng.random() < 0.5
        ):
            host = host.readers[-1]
        stage.compute_at(host, self.rng.choice(host.loops))

    def store_at(self):
        stage = self.intermediate(lambda stage: isinstance(stage._spec.placement, Place))
        host, inner = (
            (self.s[stage._spec.placement.stage], stage._spec.placement.loop)
            if isinstance(stage._spec.placement, Place)
            else (self.stage(), None)
        )
        outside = host.loops[: max(host.loops.index(inner), 1)] if inner else host.loops
        stage.store_at(host, self.pick(host.loops, lambda loop: loop in outside))

    def compute_inline(self):
        def plausible(stage):
            return stage.summary.kind == "plain" and not any(map(stage._use_of, stage.loops))

        self.intermediate(plausible).compute_inline()

    def compute_root(self):
        self.stage().compute_root()

    def unroll_reduction(self):
        def plausible(stage):
            summary, loops = stage.summary, stage.reduce_axes
            free = all(x in stage.loops and not stage._use_of(x) for x in loops)
            fixed = all(summary.extents[x] is not None for x in loops)
            return summary.kind == "reduction" and free and fixed and not stage.inner_stages

        self.stage(plausible).unroll_reduction()

    def accumulate_at(self):
        stage = self.stage(lambda stage: stage.summary.kind == "reduction")
        stage.accumulate_at(self.rng.choice(stage.loops))

    def layout(self):
        stage, rng = self.intermediate(), self.rng
        factor = rng.choice((2, 3, 4, 8))

        def index_map(*index):
            parts = list(index)
            dim = rng.randrange(len(parts))
            x = parts[dim]
            choices = [x // factor, x % factor], [x + x // factor], [2 * x + 1], [x]
            parts[dim : dim + 1] = rng.choice(choices)
            return rng.sample(parts, len(parts))

        stage.layout(index_map)

    def prefetch(self):
        stage = self.stage(lambda stage: stage.summary.reads)
        read = self.pick(stage.summary.reads, lambda read: read.stage is None)
        stage.prefetch(read.tensor, self.rng.choice(stage.loops), self.rng.randint(1, 4))

    def cache_read(self):
        stage = self.stage(lambda stage: stage.summary.reads)
        tensor = self.rng.choice(stage.summary.reads).tensor
        along = self.rng.choice(stage.axes) if self.rng.random() < 0.15 else None
        self.s.cache_read(tensor, self.rng.choice(("global", "shared", "local")), [stage], along)

    def cache_write(self):
        def plausible(stage):
            return stage.summary.kind != "scan" and set(stage.reduce_axes) <= set(stage.loops)

        self.s.cache_write(self.stage(plausible), self.rng.choice(("global", "local")))

    def rfactor(self):
        def plausible(stage):
            return stage.reduce_axes and not any(map(stage._use_of, stage.loops))

        stage = self.stage(plausible)
        self.s.rfactor(stage, self.loop(stage, lambda loop: loop._reduces))


def random_schedule(outputs, target, rng, length: int, tried: Counter, accepted: Counter):
    """A directive counts as accepted if it is part of the legal schedule that results."""
    state = rng.getstate()
    # Planning is the slow part, so plan after each directive only if the whole turns out illegal.
    for careful in False, True:
        rng.setstate(state)
        attempts, kept = Counter(), Counter()
        s = _attempt(outputs, target, rng, length, attempts, kept, careful)
        if careful or _is_legal(s, target):
            break
    tried.update(attempts)
    accepted.update(kept)
    return s


def _attempt(outputs, target, rng, length, attempts, kept, careful):
    s, weights = tv.Schedule(outputs), WEIGHTS if target.kind == "cpu" else GPU_WEIGHTS
    for _ in range(4 * length):
        if kept.total() >= length:
            break
        directive = rng.choices(list(weights), list(weights.values()))[0]
        before, worked = s.to_json(), False
        try:
            getattr(Chooser(rng, s), directive)()
            worked = not careful or _is_legal(s, target)
            attempts[directive] += 1
        except (IndexError, ValueError) as error:  # There was nothing to apply it to.
            if not _raised_by_the_chooser(error):
                raise
        except tv.ScheduleError:
            attempts[directive] += 1
            single = directive in WEIGHTS
            assert not single or s.to_json() == before, "a refused directive changed the schedule"
        kept[directive] += worked
        if not worked and s.to_json() != before:
            s = tv.Schedule.from_json(outputs, before)
    return s


def _is_legal(s, target):
    try:
        return bool(s.to_text(target))
    except tv.ScheduleError:
        return False


def _raised_by_the_chooser(error):
    traceback = error.__traceback__
    while traceback.tb_next:
        traceback = traceback.tb_next
    return "tvmfront" not in traceback.tb_frame.f_globals["__name__"]


def random_choices(outputs, target, rng: random.Random, sizes=None):
    """Other options for the automatic scheduler. Each can change which ones come after it."""
    choices, seen = {}, set()
    for _ in range(12):
        space = tv.schedules.space(outputs, target, choices, sizes=sizes)
        for name in [name for name in space if name not in seen]:
            seen.add(name)
            if rng.random() < 0.35:
                choices[name] = rng.choice(space[name])
                break
    return choices
