"""The prover remembers its answers, and gives one again only under the facts that it rested on."""

import itertools

from tvmfront.analysis.algebra import below, least
from tvmfront.analysis.facts import Facts
from tvmfront.analysis.term import Var


def test_an_answer_does_not_depend_on_what_was_asked_before():
    for order in itertools.permutations(range(4)):
        n, m, i = (Var(name, (0, 1000)) for name in "nmi")
        inside = Facts().looping(i, m)
        # The last three differ only in what is known of an atom that the question does not name.
        cases = [Facts(), inside, inside.assuming(below(m, n)), inside.assuming(below(n, m))]
        for number in (*order, *order):
            assert cases[number].nonneg(n - i) == (number == 2)
            assert cases[number].simplify(least(i, n)) is (i if number == 2 else least(i, n))
