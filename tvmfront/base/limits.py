"""The stated limits. docs/limits.md lists them for users."""

MAX_EXPRESSION_DEPTH = 4096
MAX_REDUCTION_NESTING = 32
MAX_RANK = 16
MAX_ARGUMENTS = 16_384
# Operations in one stage once inlined and unrolled; LLVM's time grows faster than this does.
MAX_STAGE_OPERATIONS = 20_000
# In one stage. Inlined stencils multiply, so this stops a chain of them while that is still quick.
MAX_REPEATED_BY_INLINING = 4_000
MAX_UNROLL = 1024
# Loops around one statement, its consumers' included.
MAX_LOOP_NESTING = 96
# A longer vectorized loop runs as several vectors of the machine's width.
MAX_VECTOR_LANES = 64
# A table of no more bytes than this is looked up in registers.
MAX_TABLE_BYTES = 256
MAX_SPLIT_FACTOR = 2**31
# No machine addresses more, and small multiples of a size still fit in 64 bits.
MAX_SIZE = 2**48
MAX_INDEX = 2**62
MAX_PIPELINE_STAGES = 8
MAX_TILES = 1 << 16
# Schedules in one kernel, among which it chooses by its sizes.
MAX_VARIANTS = 8
