"""Programs as a new user would write them: no schedule, and nothing bent to suit the compiler.

Every third program of each family is kept aside. Do not look at those while working on the
scheduler, so that they show how it does on programs that it was not made for. A new program goes
at the end of its family, which leaves the others where they are.
"""

from . import applications, numerics, pictures, products

FAMILIES = {
    "RGB": pictures.RGB,
    "grey": pictures.GREY,
    "Halide": applications.WORKLOADS,
    "float64": numerics.FLOAT64,
    "tiny": numerics.TINY,
    "skinny": products.SKINNY,
    "low precision": products.LOW_PRECISION,
}
PROGRAMS, ASIDE = (
    {
        f"{family}: {name}": make
        for family, makers in FAMILIES.items()
        for n, (name, make) in enumerate(makers.items(), 1)
        if (n % 3 == 0) == aside
    }
    for aside in (False, True)
)
